// Copies the control block from pinned memory. A copy node in its place holds the graph up for 0.04 ms.
extern "C" __global__ void fetch_control(FetchJob job) {
  int word = blockIdx.x * blockDim.x + threadIdx.x;
  if (word < job.words) ((Address*)job.target)[word] = ((const volatile Address*)job.source)[word];
}
