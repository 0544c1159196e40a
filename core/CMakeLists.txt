ged_library(core ged_proto PkgConfig::OPENSSL PkgConfig::JANSSON m)

set_source_files_properties(plan/offset_search.c PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
