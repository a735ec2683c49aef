// The entry points, for 16-bit and for 22-bit weights. Each thread block has its job's index, so
// frames of any sizes and formats share a launch.
//
// No pointer is `__restrict__`: the compiler would then load a whole job at once and spill it.
#include "downscale.cuh"
#include "fused.cuh"

// Four thread blocks per multiprocessor leave each thread 64 registers, three 80, and two 128.
KERNEL(4) fused16(const FusedJob* jobs, const TileDescriptor* tiles, u64 source_offset, u64 output_offset) {
  process_tile<false>(jobs, launder_address(tiles[blockIdx.x]), {source_offset, output_offset});
}
KERNEL(3) fused22(const FusedJob* jobs, const TileDescriptor* tiles, u64 source_offset, u64 output_offset) {
  process_tile<true>(jobs, launder_address(tiles[blockIdx.x]), {source_offset, output_offset});
}
KERNEL(2) downscale16(const DownscaleJob* jobs, const u32* job_indices, u64, u64) {
  downscale_axis<false>(jobs[job_indices[blockIdx.x]]);
}
KERNEL(2) downscale22(const DownscaleJob* jobs, const u32* job_indices, u64, u64) {
  downscale_axis<true>(jobs[job_indices[blockIdx.x]]);
}
