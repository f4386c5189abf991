// How decode hands candidates to NMS.
#pragma once

// Larger is better: the score's bits, then the earlier place in the head, then the lower class. No two are equal.
typedef unsigned long long Key;

__device__ __forceinline__ Key make_key(float score, unsigned identity) {
  return (Key)__float_as_uint(fabsf(score)) << 32 | ~identity;
}

__device__ __forceinline__ float key_score(Key key) { return __uint_as_float(key >> 32); }

// origin * class_count + class
__device__ __forceinline__ unsigned key_identity(Key key) { return ~(unsigned)key; }

__device__ __forceinline__ Key* keys_of(const Candidates& all, int image) {
  return (Key*)all.keys + (size_t)image * all.keys_per_image;
}

__device__ __forceinline__ float4& box_of(const Candidates& all, int image, unsigned identity) {
  return ((float4*)all.boxes)[(size_t)image * all.boxes_per_image +
                              (all.boxes_per_class ? identity : identity / all.class_count)];
}
