#!/usr/bin/env bash
# Boots a throwaway copy of this machine, with systemd as its process 1, until standard input ends.
# It needs root. It prints the id of the process whose child is that systemd.
#
#   tests/support/machine.sh EMPTY_FOLDER
#
# The copy is an overlay in memory, with its own mounts, processes, network, users and /dev. It sees
# /sys and /proc/sys read-only, and of the cgroups only an empty one that is made for it. Its only
# unit is the journal.
set -euo pipefail

enter_copy() {
  mount -t tmpfs tmpfs "$1"
  cd "$1"
  mkdir upper work root
  mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
  cd root
  mount -t proc proc proc
  mount --bind -o ro proc/sys proc/sys
  mount -t sysfs -o ro sysfs sys
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  for folder in dev run; do mount -t tmpfs -o mode=755 tmpfs $folder; done
  mount -t tmpfs tmpfs tmp
  cp -a /dev/{null,zero,full,random,urandom,tty} dev
  mkdir dev/pts
  mount -t devpts -o newinstance devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  mkdir .old
  pivot_root . .old
  umount -l /.old
  mount --make-rshared /
}

keep_only_the_journal() {
  local units=usr/lib/systemd/system target
  cp $units/systemd-journald.{service,socket} tmp
  rm -rf $units etc/systemd/system{,.conf.d} usr/lib/systemd/system-generators usr/local/lib/systemd
  mkdir -p $units etc/systemd/system
  mv tmp/systemd-journald.* $units
  for target in sysinit basic sockets multi-user; do
    printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' >$units/$target.target
  done
}

if [[ $1 == --inside ]]; then
  enter_copy "$2"
  keep_only_the_journal
  rm -f usr/sbin/policy-rc.d # Containers have it, to keep packages from starting services.
  rm -f var/lib/man-db/auto-update # Or each installation takes seconds.
  systemd-id128 new >etc/machine-id
  withheld=sys_module,-sys_time,-sys_rawio,-sys_boot,-syslog,-audit_control,-audit_read,-mac_admin
  exec env -i container=other setpriv --bounding-set -$withheld \
    /usr/lib/systemd/systemd --unit=multi-user.target --log-target=journal
fi

cgroup=$(findmnt -nf -t cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)/ged-test-$$
mkdir "$cgroup"
remove_cgroup() {
  echo 1 >"$cgroup/cgroup.kill"
  while grep -q 'populated 1' "$cgroup/cgroup.events"; do sleep 0.05; done
  find "$cgroup" -depth -type d -exec rmdir {} +
}
trap remove_cgroup EXIT
(
  echo $BASHPID >"$cgroup/cgroup.procs"
  exec unshare --mount --pid --net --ipc --uts --cgroup --fork "$0" --inside "$1"
) </dev/null >&2 &
echo $!
disown
cat >/dev/null
