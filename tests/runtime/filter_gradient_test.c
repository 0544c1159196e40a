#include "tests/support/harness.h"

/* Even and uneven shares of the batch, single images, and groups. */
Test(filter_gradient, threads_sum_the_gradients_of_their_images) {
  static const int cases[][3] = {{2, 1, 2}, {19, 1, 2}, {6, 4, 3}, {4, 20, 4}, {3, 1, 2}};
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    int batch = cases[i][0], groups = cases[i][1], threads = cases[i][2];
    char text[512];
    snprintf(text, sizeof text,
             "%%dy = Input f32[%d,20,5,4]\n%%x = Input f32[%d,20,9,8]\n"
             "%%dw = ConvFilterGradient %%dy %%x strides=[2,2] dilations=[1,1] before=[1,1] "
             "after=[1,1] filter=[20,%d,3,3]\nOutput \"dw\" %%dw",
             batch, batch, 20 / groups);
    expect_reference(text, NULL, threads);
  }
}
