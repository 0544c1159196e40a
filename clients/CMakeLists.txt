file(GLOB sources CONFIGURE_DEPENDS gectl/*.c)
list(FILTER sources EXCLUDE REGEX "/(arguments|inputs)\\.c$")
# The manual page is made from the arguments too.
add_library(gectl_arguments STATIC gectl/arguments.c gectl/inputs.c)
target_link_libraries(gectl_arguments PUBLIC ged_core)
add_library(gectl_cases STATIC gectl/selftest/cases.c gectl/selftest/graph.c) # For tests too.
target_link_libraries(gectl_cases PUBLIC ged_core)
add_executable(gectl ${sources} gectl/selftest/selftest.c gectl/selftest/table.c)
target_link_libraries(gectl PRIVATE gectl_arguments gectl_cases ged_session PkgConfig::GRPC)
install(TARGETS gectl)

option(GED_MPI "Let gectl run a rank in each process under mpirun, if Open MPI is installed" ON)
if(GED_MPI)
  pkg_check_modules(OPEN_MPI IMPORTED_TARGET ompi-c)
endif()
if(GED_MPI AND OPEN_MPI_FOUND)
  target_sources(gectl PRIVATE gectl/mpi/open_mpi.c)
  target_link_libraries(gectl PRIVATE PkgConfig::OPEN_MPI)
else()
  target_sources(gectl PRIVATE gectl/mpi/absent.c)
endif()

# --help takes the build options' descriptions from their schema.
set(schema ${PROJECT_SOURCE_DIR}/proto/ged/v1/options.proto)
set_source_files_properties(gectl/arguments.c PROPERTIES OBJECT_DEPENDS ${schema}
                            COMPILE_DEFINITIONS GED_OPTIONS_SCHEMA="${schema}")

set(page ${CMAKE_CURRENT_SOURCE_DIR}/gectl/page.html)
set_source_files_properties(gectl/page.c PROPERTIES OBJECT_DEPENDS ${page}
                            COMPILE_DEFINITIONS GED_PAGE_TEMPLATE="${page}")
