# ged_suite(FOLDER USES...): the Criterion tests under tests/FOLDER as the program test_FOLDER.
function(ged_suite folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE ${ARGN} PkgConfig::CRITERION)
  add_test(NAME ${folder} COMMAND test_${folder})
  # Without this, Criterion passes a test that leaks.
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT ASAN_OPTIONS=abort_on_error=1)
endfunction()
ged_suite(onnx ged_core)

add_library(ged_ir_text STATIC support/ir_text/parse.c support/ir_text/scan.c)
target_link_libraries(ged_ir_text PUBLIC ged_core)

add_library(ged_harness STATIC support/harness.c support/random_flow.c support/random_graph.c support/random_model.c
            support/train_step.c support/unroll.c support/open_graph.c support/mesh_plan.c)
target_link_libraries(ged_harness PUBLIC ged_ir_text ged_taskgen ged_runtime PkgConfig::CRITERION)
ged_suite(core ged_ir_text)
ged_suite(passes ged_harness)
ged_suite(taskgen ged_harness)
ged_suite(runtime ged_harness)
ged_suite(session ged_session)
ged_suite(rpc ged_rpc)
ged_suite(daemon ged_daemon)

add_executable(bench_pack bench/pack.c)
target_link_libraries(bench_pack PRIVATE ged_taskgen)

add_executable(bench_health bench/health.c)
target_link_libraries(bench_health PRIVATE ged_core PkgConfig::GRPC)

add_library(ged_survey STATIC support/aclnn_survey.c)
target_link_libraries(ged_survey PUBLIC gectl_cases ged_taskgen ged_runtime)

add_executable(op_table tools/op_table.c)
target_link_libraries(op_table PRIVATE ged_survey)

# Only GED_FUZZ can build these, but clang-tidy needs their flags in any case.
add_subdirectory(fuzz EXCLUDE_FROM_ALL)

if(GED_TSAN)
  target_sources(ged PRIVATE tsan/ordering.c)
  target_link_options(ged PRIVATE -Wl,--wrap=ged_compile,--wrap=ged_parallel -rdynamic)
endif()

add_subdirectory(cann)
ged_suite(aclnn ged_survey ged_harness cann_double)
ged_suite(ascend ged_harness cann_double)
