// Fits each view of the batch into the network's input, a thread for each pixel. Its reference is preprocess.py.
#include <cuda_fp16.h>

#include "pixels.cuh"

struct Tap {
  int first;
  float weight;  // Of the pixel after `first`. Where it is 0, that pixel was not uploaded.
};

__device__ __forceinline__ Tap tap(int index, int start, int source_size, int resized_size) {
  int position = max((2 * index + 1) * source_size - resized_size, 0);
  int first = position / (2 * resized_size);
  int remainder = first == source_size - 1 ? 0 : position % (2 * resized_size);
  return {start + first, (remainder * 2048 + resized_size) / (2 * resized_size) / 2048.f};
}

// Blends two rows and rounds to 8 bits, in OpenCV's fixed point.
__device__ __forceinline__ float blend_rows(float upper, float lower, float weight) {
  int share = weight * 2048;
  return (((int)(upper * 128) * (2048 - share) >> 16) + ((int)(lower * 128) * share >> 16) + 2) >> 2;
}

__device__ __forceinline__ float3 blend(float3 a, float3 b, float weight) {
  return make_float3((b.x - a.x) * weight + a.x, (b.y - a.y) * weight + a.y, (b.z - a.z) * weight + a.z);
}

__device__ __forceinline__ float3 resized_row(const Slot& slot, int y, Tap column) {
  float3 pixel = read_pixel(slot, y, column.first);
  return column.weight > 0 ? blend(pixel, read_pixel(slot, y, column.first + 1), column.weight) : pixel;
}

extern "C" __global__ void preprocess(PreprocessJob job) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  const Slot slot = ((const Slot*)job.slots)[blockIdx.z];
  if (x >= job.width || y >= job.height || !slot.pixels) return;

  float3 rgb = make_float3(job.pad_value, job.pad_value, job.pad_value);
  int placed_x = x - slot.placed[0], placed_y = y - slot.placed[1];
  if (placed_x >= 0 && placed_x < slot.placed[2] && placed_y >= 0 && placed_y < slot.placed[3]) {
    Tap column = tap(placed_x, slot.crop[0], slot.crop[2], slot.placed[2]);
    Tap row = tap(placed_y, slot.crop[1], slot.crop[3], slot.placed[3]);
    rgb = resized_row(slot, row.first, column);
    float3 lower = row.weight > 0 ? resized_row(slot, row.first + 1, column) : rgb;
    rgb = make_float3(blend_rows(rgb.x, lower.x, row.weight), blend_rows(rgb.y, lower.y, row.weight),
                      blend_rows(rgb.z, lower.z, row.weight));
  }

  float channels[3] = {job.bgr ? rgb.z : rgb.x, rgb.y, job.bgr ? rgb.x : rgb.z};
#pragma unroll
  for (int channel = 0; channel < 3; channel++) {
    size_t at = ((size_t)(blockIdx.z * 3 + channel) * job.height + y) * job.width + x;
    float value = (channels[channel] - job.mean[channel]) * job.scale[channel];
    if (job.half) {
      ((__half*)job.input)[at] = __float2half(value);
    } else {
      ((float*)job.input)[at] = value;
    }
  }
}
