# Installs the files that depend on the prefix, which `cmake --install --prefix` may give last.
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
set(etc "${prefix}/etc")
if(prefix STREQUAL /usr)
  set(etc /etc)
endif()

function(install_with_paths name folder)
  file(READ "${CMAKE_CURRENT_LIST_DIR}/${name}" text)
  string(REPLACE /usr/local/etc/ "${etc}/" text "${text}")
  string(REGEX REPLACE "/usr/local/(bin|share)/" "${prefix}/\\1/" text "${text}")
  file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/${name}" DESTINATION "${prefix}/${folder}")
  file(WRITE "$ENV{DESTDIR}${prefix}/${folder}/${name}" "${text}")
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
install_with_paths(ged.service lib/systemd/system)
install_with_paths(ged.socket lib/systemd/system)
install_with_paths(ascend.conf share/ged)

# An operator's own file stays.
if(NOT EXISTS "$ENV{DESTDIR}${etc}/ged/ged.json")
  file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/ged.json" DESTINATION "${etc}/ged")
endif()
