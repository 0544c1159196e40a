# Reflection reads descriptors, whose schema comes with protobuf.
add_custom_command(
  OUTPUT google/protobuf/descriptor.pb-c.c google/protobuf/descriptor.pb-c.h
  COMMAND ${PROTOC} -I${PROTOBUF_PROTO_DIR} --c_out=. google/protobuf/descriptor.proto)
add_library(ged_rpc_proto STATIC google/protobuf/descriptor.pb-c.c)
target_include_directories(ged_rpc_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ged_rpc_proto PUBLIC ged_proto)

# What reflection serves, comments included.
set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/descriptors.pb)
file(GLOB_RECURSE served CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/ged/v1/*.proto
     ${PROJECT_SOURCE_DIR}/proto/grpc/*.proto)
add_custom_command(
  OUTPUT ${descriptors}
  COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR}/proto --include_imports --include_source_info
          -o${descriptors} ${served}
  DEPENDS ${served})
set_source_files_properties(reflection.c PROPERTIES OBJECT_DEPENDS ${descriptors}
                            COMPILE_DEFINITIONS GED_DESCRIPTORS="${descriptors}")

ged_library(rpc ged_session ged_rpc_proto PkgConfig::GRPC Threads::Threads)
