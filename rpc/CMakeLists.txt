pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc)
if(GRPC_VERSION VERSION_LESS 42) # The C core's version in gRPC 1.65.
  target_compile_definitions(PkgConfig::GRPC INTERFACE GED_GRPC_HAS_LOG_FUNCTION)
endif()
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto
          PATHS /usr /usr/local REQUIRED)
find_path(PROTOBUF_PROTO_DIR google/protobuf/descriptor.proto REQUIRED)

# The standard services' schemas come from the system's packages.
set(standard grpc/health/v1/health grpc/reflection/v1/reflection google/protobuf/descriptor)
list(TRANSFORM standard APPEND .proto OUTPUT_VARIABLE schemas)
list(TRANSFORM standard APPEND .pb-c.c OUTPUT_VARIABLE sources)
list(TRANSFORM standard APPEND .pb-c.h OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND ${PROTOC} -I${GRPC_PROTO_DIR} -I${PROTOBUF_PROTO_DIR} --c_out=. ${schemas})
add_library(ged_rpc_proto STATIC ${sources})
target_include_directories(ged_rpc_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ged_rpc_proto PUBLIC ged_proto)

# What reflection serves, comments included.
set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/descriptors.pb)
file(GLOB ours CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/ged/v1/*.proto)
add_custom_command(
  OUTPUT ${descriptors}
  COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR}/proto -I${GRPC_PROTO_DIR} --include_imports
          --include_source_info -o${descriptors} ${ours} grpc/health/v1/health.proto
          grpc/reflection/v1/reflection.proto grpc/reflection/v1alpha/reflection.proto
  DEPENDS ${ours})
set_source_files_properties(reflection.c PROPERTIES OBJECT_DEPENDS ${descriptors}
                            COMPILE_DEFINITIONS GED_DESCRIPTORS="${descriptors}")

ged_library(rpc ged_session ged_rpc_proto PkgConfig::GRPC Threads::Threads)
