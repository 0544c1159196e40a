file(GLOB sources CONFIGURE_DEPENDS gectl/*.c gectl/page/*.c)
list(FILTER sources EXCLUDE REGEX "/(arguments|inputs)\\.c$")
# The manual page is made from the arguments too.
add_library(gectl_arguments STATIC gectl/arguments.c gectl/inputs.c)
target_link_libraries(gectl_arguments PUBLIC ged_core)
add_library(gectl_cases STATIC gectl/selftest/cases.c gectl/selftest/graph.c) # For tests too.
target_link_libraries(gectl_cases PUBLIC ged_core)
add_executable(gectl ${sources} gectl/selftest/rates.c gectl/selftest/selftest.c
               gectl/selftest/table.c)
target_link_libraries(gectl PRIVATE gectl_arguments gectl_cases ged_session)
include(link_grpc.cmake)
gectl_link_grpc(gectl)
install(TARGETS gectl)

# gectl loads oneDNN and MPI only for the commands that need them, by the names that a linker would
# have recorded. This defines the macro NAME as that of a library.
function(gectl_loads name library)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" found "${headers}")
  target_compile_definitions(gectl PRIVATE ${name}="${CMAKE_MATCH_1}")
  file(REAL_PATH ${library} library)
  cmake_path(GET library PARENT_PATH folder)
  if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set_property(TARGET gectl APPEND PROPERTY BUILD_RPATH ${folder})
  endif()
endfunction()

gectl_loads(GED_ONEDNN_SONAME ${DNNL_LIBRARY})
execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${DNNL_LIBRARY} OUTPUT_VARIABLE exports
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T dnnl_[A-Za-z0-9_]+" functions "${exports}")
list(TRANSFORM functions REPLACE " T (.+)" "FUNCTION(\\1)\n")
string(JOIN "" functions ${functions})
file(CONFIGURE OUTPUT onednn_functions.h CONTENT "${functions}")
target_include_directories(gectl SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Less to map and to relocate at each start.
target_link_options(gectl PRIVATE LINKER:--as-needed,--gc-sections)
include(CheckLinkerFlag)
check_linker_flag(C LINKER:-z,pack-relative-relocs,--fatal-warnings GED_PACKS_RELOCATIONS)
if(GED_PACKS_RELOCATIONS)
  target_link_options(gectl PRIVATE LINKER:-z,pack-relative-relocs)
endif()

option(GED_MPI "Let gectl run a rank in each process under mpirun, if Open MPI is installed" ON)
if(GED_MPI)
  pkg_check_modules(OPEN_MPI ompi-c)
endif()
if(GED_MPI AND OPEN_MPI_FOUND)
  target_sources(gectl PRIVATE gectl/mpi/open_mpi.c)
  target_include_directories(gectl SYSTEM PRIVATE ${OPEN_MPI_INCLUDE_DIRS})
  list(GET OPEN_MPI_LINK_LIBRARIES 0 library)
  gectl_loads(GED_MPI_SONAME ${library})
else()
  target_sources(gectl PRIVATE gectl/mpi/absent.c)
endif()

# --help takes the build options' descriptions from their schema.
set(schema ${PROJECT_SOURCE_DIR}/proto/ged/v1/options.proto)
set_source_files_properties(gectl/arguments.c PROPERTIES OBJECT_DEPENDS ${schema}
                            COMPILE_DEFINITIONS GED_OPTIONS_SCHEMA="${schema}")

set(page ${CMAKE_CURRENT_SOURCE_DIR}/gectl/page)
file(GLOB page_files CONFIGURE_DEPENDS ${page}/*.html ${page}/*.js)
set_source_files_properties(gectl/page/page.c PROPERTIES OBJECT_DEPENDS "${page_files}"
                            COMPILE_DEFINITIONS GED_PAGE_FOLDER="${page}")
