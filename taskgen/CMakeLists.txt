ged_library(taskgen ged_passes)

# The compiler's build is part of every cache key: a digest of the sources that shape a plan.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ../proto/*.proto ../core/*.[ch] ../passes/*.[ch] *.[ch] ../runtime/host/*.[ch])
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE paths)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/build_id.c)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}" -DOUTPUT=${generated}
          "-DTOOLCHAIN=${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION} ${CMAKE_SYSTEM_PROCESSOR}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/build_id.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${paths} build_id.cmake
  VERBATIM)
target_sources(ged_taskgen PRIVATE ${generated})
