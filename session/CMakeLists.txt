pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
ged_library(session ged_taskgen ged_runtime PkgConfig::SQLITE PkgConfig::HIREDIS)
