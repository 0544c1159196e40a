pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
ged_library(session ged_taskgen ged_runtime PkgConfig::SQLITE)
