cmake_minimum_required(VERSION 3.25)
project(ged VERSION 0.1.0 LANGUAGES C)

option(GED_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GED_TSAN "Build with ThreadSanitizer" OFF)
option(GED_FUZZ "Build the libFuzzer targets, with clang and GED_SANITIZE's checks" OFF)
option(GED_WERROR "Treat warnings as errors" OFF)
option(GED_TESTS "Build the Criterion suites" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g") # Assertions stay on.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE GED_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla
                    -Wno-missing-field-initializers $<$<BOOL:${GED_WERROR}>:-Werror>)
if(GED_SANITIZE OR GED_FUZZ)
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O1> -fsanitize=address,undefined
                      -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(GED_FUZZ)
  # Tracing comparisons halves the speed, and tells mutators that know the format little. clang's
  # check of pointers refuses NULL + 0, which is where an empty array ends; gcc's build keeps it.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp
                      -fno-sanitize=pointer-overflow -Wno-pass-failed)
  add_compile_definitions(__SANITIZE_ADDRESS__) # As gcc does.
endif()
if(GED_TSAN)
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
include_directories(${PROJECT_SOURCE_DIR})

include(dependencies.cmake)

# ged_library(NAME USES...): the C files under this folder as the library ged_NAME.
function(ged_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  add_library(ged_${name} STATIC ${sources})
  target_link_libraries(ged_${name} PUBLIC ${ARGN})
endfunction()

foreach(folder proto core passes taskgen runtime session rpc daemon clients deploy)
  add_subdirectory(${folder})
endforeach()

if(GED_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
