pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
ged_library(core ged_proto PkgConfig::CRYPTO PkgConfig::JANSSON m)

set_source_files_properties(pack_search.c PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
