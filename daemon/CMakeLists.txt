file(GLOB sources CONFIGURE_DEPENDS *.c net/*.c)
list(FILTER sources EXCLUDE REGEX /main\\.c$)
add_library(ged_daemon STATIC ${sources})
target_link_libraries(ged_daemon PUBLIC ged_rpc PkgConfig::UV PkgConfig::SYSTEMD)

# Metrics take their descriptions from the schema of Stats.
set(schema ${PROJECT_SOURCE_DIR}/proto/ged/v1/service.proto)
set_source_files_properties(metrics.c PROPERTIES OBJECT_DEPENDS ${schema}
                            COMPILE_DEFINITIONS GED_SERVICE_SCHEMA="${schema}")

add_executable(ged main.c)
target_link_libraries(ged PRIVATE ged_daemon)
install(TARGETS ged)
