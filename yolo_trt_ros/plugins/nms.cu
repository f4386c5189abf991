// Greedy non-maximum suppression, a block for each image. Its reference is nms.py.
//
// It takes the best NMS_THREADS candidates that are left, sorts them and gives one to each thread, until enough
// are kept or none is left. So there is no cap on candidates, and their order in memory does not matter.
#include "candidates.cuh"
#include "extras.cuh"

__device__ __forceinline__ float square(float value) { return value * value; }

struct Areas {
  float common, either;

  __device__ __forceinline__ Areas(float4 a, float4 b) {
    common = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0.f) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0.f);
    either = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - common;
  }
};

__device__ __noinline__ float overlap(float4 a, float4 b, float distance_power) {
  Areas areas(a, b);
  if (!(areas.common > 0)) return 0;
  float iou = areas.common / areas.either;
  if (distance_power == 0) return iou;
  float distance = square((a.x + a.z - b.x - b.z) / 2) + square((a.y + a.w - b.y - b.w) / 2);
  float diagonal = square(fmaxf(a.z, b.z) - fminf(a.x, b.x)) + square(fmaxf(a.w, b.w) - fminf(a.y, b.y));
  return iou - powf(distance / diagonal, distance_power);
}

// A candidate that meets each kept box of a better rank, in order, and is kept itself if it outlives them.
struct Contender {
  Box box;
  bool alive;
  float threshold, worst_overlap;
  int room, kept_in_class;

  __device__ __forceinline__ void meet(const Box* kept, int count, const NmsJob& job, const Selection& selection) {
    if (job.eta < 1 || job.detections_per_class || job.classes_per_detection > 1) {
      for (int i = 0; i < count && alive; i++) meet_and_count(kept[i], job, selection);
      return;
    }
    if (!alive || threshold >= 1) return;
    // The usual rule, where this loop is most of a crowded frame's time. Few pairs need the exact division.
    const float nearly = 0.99f * threshold;
#pragma unroll 4
    for (int i = 0; i < count; i++) {
      const float4 other = kept[i].xyxy;
      const Areas areas(other, box.xyxy);
      bool rival = (kept[i].class_index == box.class_index) | selection.agnostic;
      if (alive & rival & (areas.common > nearly * areas.either)) {
        alive = !(overlap(other, box.xyxy, job.distance_power) > threshold);
      }
    }
  }

  // The SSD rules, which depend on how many boxes were kept so far.
  __device__ __forceinline__ void meet_and_count(const Box& kept, const NmsJob& job, const Selection& selection) {
    bool same_class = kept.class_index == box.class_index;
    if (job.classes_per_detection > 1 && kept.origin == box.origin) {
      box.rides_along = true;
    } else if ((same_class || selection.agnostic) && (selection.iou_threshold < 1 || job.eta < 1)) {
      if (threshold > 0.5f) threshold *= job.eta;
      worst_overlap = fmaxf(worst_overlap, overlap(kept.xyxy, box.xyxy, job.distance_power));
    }
    room -= !kept.rides_along;
    bool class_is_full = same_class && ++kept_in_class == job.detections_per_class;
    alive = worst_overlap <= threshold && !class_is_full && (room > 0 || box.rides_along);
  }
};

// The same for an oriented box, whose overlap is ProbIoU: 1 less the Hellinger distance of two normal distributions.
struct OrientedContender : Contender {
  float reach;  // No pair whose centres alone make this Bhattacharyya distance overlaps by `threshold`.

  __device__ void turn(const HeadTables& head, int image) {
    const OrientedBox turned(head, image, box.origin, box.xyxy);
    const float along = square(turned.width) / 12, across = square(turned.height) / 12;
    const float cos = turned.cos, sin = turned.sin;
    box.mean_and_variances = make_float4(turned.x, turned.y, along * cos * cos + across * sin * sin,
                                         along * sin * sin + across * cos * cos);
    box.covariance = (along - across) * cos * sin;
    alive = isfinite(turned.angle);
    // With room for rounding. Past a distance of 18, ProbIoU rounds to 0.
    reach = fminf(0.25f - 1.25f * logf(1 - square(1 - threshold)), 18.f);
  }

  __device__ __forceinline__ void meet(const Box* kept, int count, const NmsJob&, const Selection& selection) {
    if (!alive || threshold >= 1) return;
    const float4 mine = box.mean_and_variances;
#pragma unroll 4
    for (int i = 0; i < count; i++) {
      const float4 other = kept[i].mean_and_variances;
      const float dx = other.x - mine.x, dy = other.y - mine.y;
      const float a = other.z + mine.z, b = other.w + mine.w, c = kept[i].covariance + box.covariance;
      const float joint = a * b - c * c, apart = a * dy * dy + b * dx * dx - 2 * c * dx * dy;
      const bool rival = (kept[i].class_index == box.class_index) | selection.agnostic;
      if (!alive | !rival | (apart > reach * 4 * joint)) continue;
      const float own = sqrtf(fmaxf(other.z * other.w - square(kept[i].covariance), 0.f) *
                              fmaxf(mine.z * mine.w - square(box.covariance), 0.f));
      const float distance = apart / (4 * joint) + logf(joint / (4 * own)) / 2;
      alive = !(1 - sqrtf(1 - expf(distance < 0 ? 0 : -distance)) > threshold);
    }
  }
};

// A key such that from half to all of NMS_THREADS keys lie between it and `ceiling`. More lie above `low`.
__device__ Key find_floor(const Key* keys, int count, Key low, Key ceiling) {
  for (Key high = ceiling;;) {
    Key middle = low + (high - low) / 2;
    int between = 0;
    for (int start = 0; start < count; start += NMS_THREADS) {
      Key key = start + threadIdx.x < count ? keys[start + threadIdx.x] : ceiling;
      between += __syncthreads_count(key >= middle && key < ceiling);
    }
    if (between > NMS_THREADS) {
      low = middle;
    } else if (between < NMS_THREADS / 2) {
      high = middle;
    } else {
      return middle;
    }
  }
}

// Puts the keys from `floor` up to `ceiling` into `sorted`, best first, and returns their number.
__device__ int gather_sorted(const Key* keys, int count, Key floor, Key ceiling, Key* sorted) {
  __shared__ int gathered;
  const int thread = threadIdx.x;
  if (thread == 0) gathered = 0;
  sorted[thread] = 0;
  __syncthreads();
  for (int i = thread; i < count; i += NMS_THREADS) {
    Key key = keys[i];
    if (key >= floor && key < ceiling) sorted[atomicAdd(&gathered, 1)] = key;
  }
  __syncthreads();
  const int size = gathered;
  for (int run = 2; run / 2 < size; run *= 2) {  // Bitonic.
    for (int gap = run / 2; gap > 0; gap /= 2) {
      int partner = thread ^ gap;
      if (partner > thread) {
        Key mine = sorted[thread], theirs = sorted[partner];
        if ((mine < theirs) == ((thread & run) == 0)) {
          sorted[thread] = theirs;
          sorted[partner] = mine;
        }
      }
      __syncthreads();
    }
  }
  return size;
}

// How many better candidates have this thread's class. `tallies` carries the counts from round to round.
__device__ int rank_in_class(int class_index, bool present, int* tallies) {
  __shared__ int classes[NMS_THREADS];
  classes[threadIdx.x] = class_index;
  __syncthreads();
  int rank = 0;
  if (present) {
    rank = tallies[class_index];
    for (int i = 0; i < threadIdx.x; i++) rank += classes[i] == class_index;
  }
  __syncthreads();
  if (present) atomicAdd(tallies + class_index, 1);
  return rank;
}

__device__ void write_result(const Slot& slot, const Box* kept, int count, bool with_boxes) {
  Result& result = *(Result*)slot.result;
  for (int i = threadIdx.x; with_boxes && i < 4 * count; i += NMS_THREADS) {
    result.xyxy[i / 4][i % 4] = to_source(slot, ((const float*)&kept[i / 4].xyxy)[i % 4], i % 2);
  }
  for (int i = threadIdx.x; i < count; i += NMS_THREADS) {
    result.scores[i] = kept[i].score;
    result.classes[i] = kept[i].class_index;
  }
  if (threadIdx.x == 0) result.count = count;
}

template <typename Candidate, bool ORIENTED>
__device__ __forceinline__ void suppress(const NmsJob& job) {
  __shared__ Key sorted[NMS_THREADS];
  __shared__ Box fresh[WARP];
  __shared__ int fresh_count;
  const int image = blockIdx.x, thread = threadIdx.x, warp = thread / WARP, lane = thread % WARP;
  const Slot& slot = ((const Slot*)job.slots)[image];
  if (!slot.pixels) return;

  const Selection selection = *(const Selection*)job.selection;
  const int class_count = job.candidates.class_count, count = ((int*)job.candidates.counts)[image];
  const int most = min(selection.max_detections * job.classes_per_detection, MAX_DETECTIONS);
  const Key* keys = keys_of(job.candidates, image);
  Box* kept = kept_of(job.kept, image);
  int* tallies = (int*)job.class_tallies + image * class_count;
  if (job.candidates_per_class) {
    for (int i = thread; i < class_count; i += NMS_THREADS) tallies[i] = 0;
  }

  int kept_count = 0;
  Key ceiling = make_key(INFINITY, 0) + 1;
  for (int left = count; left > 0 && kept_count < most;) {
    Key floor = left > NMS_THREADS ? find_floor(keys, count, make_key(selection.confidence, ~0u), ceiling) : 0;
    const int size = gather_sorted(keys, count, floor, ceiling, sorted);
    ceiling = floor;
    left -= size;

    Candidate me = {Contender{{}, thread < size, selection.iou_threshold, 0.f, selection.max_detections, 0}};
    if (me.alive) {
      unsigned identity = key_identity(sorted[thread]);
      me.box = {{box_of(job.candidates, image, identity)}, key_score(sorted[thread]), (int)(identity % class_count),
                (int)(identity / class_count), {false}};
      if constexpr (ORIENTED) me.turn(job.head, image);
    }
    if (job.candidates_per_class) {
      me.alive &= rank_in_class(me.box.class_index, me.alive, tallies) < job.candidates_per_class;
    }
    me.meet(kept, kept_count, job, selection);

    // Each warp in turn settles its own candidates, which needs no barrier, then shows the rest what it kept.
    for (int turn = 0; turn * WARP < size && kept_count < most; turn++) {
      if (warp == turn) {
        int settled = 0;
        for (unsigned living; (living = __ballot_sync(WHOLE_WARP, me.alive)) && kept_count + settled < most; settled++) {
          if (lane == __ffs(living) - 1) {
            fresh[settled] = me.box;
            me.alive = false;
          }
          __syncwarp();
          me.meet(fresh + settled, 1, job, selection);
        }
        if (lane < settled) kept[kept_count + lane] = fresh[lane];
        if (lane == 0) fresh_count = settled;
      }
      __syncthreads();
      const int settled = fresh_count;
      me.meet(fresh, settled, job, selection);
      kept_count += settled;
      __syncthreads();
    }
  }

  write_result(slot, kept, kept_count, !ORIENTED);
  __syncthreads();
  if (thread == 0) {
    ((int*)job.candidates.counts)[image] = 0;
    kept_count_of(job.kept, image) = kept_count;
  }
}

extern "C" __global__ void __launch_bounds__(NMS_THREADS) nms(NmsJob job) { suppress<Contender, false>(job); }

// It leaves the boxes of the result to `oriented_boxes`.
extern "C" __global__ void __launch_bounds__(NMS_THREADS) rotated_nms(NmsJob job) {
  suppress<OrientedContender, true>(job);
}
