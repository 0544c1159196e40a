ged_library(session ged_taskgen ged_runtime PkgConfig::SQLITE PkgConfig::HIREDIS)
