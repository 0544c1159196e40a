# What judges and changes inputs is itself no part of the coverage.
add_compile_options(-fno-sanitize=fuzzer-no-link)

add_library(ged_fuzz STATIC choices.c fuzz.c mutate_message.c mutate_text.c)
target_link_libraries(ged_fuzz PUBLIC ged_ir_text ged_taskgen ged_runtime)

add_executable(fuzz_ir_seeds ir_seeds.c choices.c)
target_link_libraries(fuzz_ir_seeds PRIVATE ged_harness)
add_custom_target(fuzzers DEPENDS fuzz_ir_seeds)

foreach(target ge_ir ir_text native npy onnx options plan)
  add_executable(fuzz_${target} targets/${target}.c)
  target_link_libraries(fuzz_${target} PRIVATE ged_fuzz)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${target})
endforeach()

set(npy ${PROJECT_SOURCE_DIR}/clients/gectl/npy.c)
target_sources(fuzz_npy PRIVATE ${npy})
set_source_files_properties(${npy} PROPERTIES COMPILE_OPTIONS
                            "-fsanitize=fuzzer-no-link;-fsanitize-coverage=trace-cmp")

set(model ${CMAKE_CURRENT_BINARY_DIR}/options.onnx)
add_custom_command(
  OUTPUT ${model}
  COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR}/proto --encode=onnx.ModelProto onnx/onnx.proto
          < ${CMAKE_CURRENT_SOURCE_DIR}/targets/options.txtpb > ${model}
  DEPENDS targets/options.txtpb)
set_source_files_properties(targets/options.c PROPERTIES OBJECT_DEPENDS ${model}
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
