# The libraries and tools that ged is built with, and the oldest version of each that will do.
include(CheckCCompilerFlag)
include(CheckLibraryExists)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc>=29) # The C core's version in gRPC 1.51.
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis>=0.14)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11) # json_sprintf
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET libssl>=3 libcrypto>=3)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c>=1.4)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.35) # RETURNING
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd>=236) # EXTEND_TIMEOUT_USEC
pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv>=1.9) # UV_DISCONNECT
if(GED_TESTS)
  pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion>=2.4)
endif()
if(GRPC_VERSION VERSION_LESS 42) # gRPC 1.65.
  target_compile_definitions(PkgConfig::GRPC INTERFACE GED_GRPC_HAS_LOG_FUNCTION)
endif()

# protoc and descriptor.proto are taken from beside protobuf-c's plugin, which may not read those of
# a newer protobuf, such as one that came with gRPC.
find_program(PROTOC_GEN_C protoc-gen-c REQUIRED)
cmake_path(GET PROTOC_GEN_C PARENT_PATH plugin_folder)
find_program(PROTOC protoc HINTS ${plugin_folder} NO_CMAKE_PATH REQUIRED)
find_path(PROTOBUF_PROTO_DIR google/protobuf/descriptor.proto HINTS ${plugin_folder}/../include
          NO_CMAKE_PATH REQUIRED)
execute_process(COMMAND ${PROTOC} --version OUTPUT_VARIABLE protoc_version COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "[0-9.]+" protoc_version "${protoc_version}")
if(protoc_version VERSION_LESS 3.12)
  message(FATAL_ERROR "ged needs protoc 3.12 or later, and ${PROTOC} is ${protoc_version}")
endif()

# oneDNN has no file for pkg-config, and Debian's file for CMake asks for OpenCL.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl_version.h REQUIRED)
file(STRINGS ${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h dnnl_version
     REGEX "define DNNL_VERSION_M(AJOR|INOR)")
string(REGEX MATCHALL "[0-9]+" dnnl_version "${dnnl_version}")
list(JOIN dnnl_version . dnnl_version)
if(dnnl_version VERSION_LESS 2.6 OR dnnl_version VERSION_GREATER_EQUAL 4)
  message(FATAL_ERROR "ged needs oneDNN 2.6 to 3.x, and ${DNNL_INCLUDE_DIR} has ${dnnl_version}")
endif()
add_library(oneDNN UNKNOWN IMPORTED)
set_target_properties(oneDNN PROPERTIES IMPORTED_LOCATION ${DNNL_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${DNNL_INCLUDE_DIR})

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  check_c_compiler_flag(-march=x86-64-v4 GED_HAS_X86_LEVELS)
  if(NOT GED_HAS_X86_LEVELS)
    message(FATAL_ERROR "On x86-64, ged needs gcc 11 or clang 12, or later")
  endif()
  check_library_exists(mvec _ZGVdN8v_log1pf "" GED_HAS_VECTOR_LOG1P)
  if(NOT GED_HAS_VECTOR_LOG1P)
    message(FATAL_ERROR "On x86-64, ged needs the libmvec of glibc 2.35 or later")
  endif()
endif()
