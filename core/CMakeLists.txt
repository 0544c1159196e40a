pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET libssl>=3 libcrypto>=3)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
ged_library(core ged_proto PkgConfig::OPENSSL PkgConfig::JANSSON m)

set_source_files_properties(plan/offset_search.c PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
