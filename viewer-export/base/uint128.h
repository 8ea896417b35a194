#pragma once

namespace gpuprof {

// For sums of squared nanoseconds, which stay exact and so do not depend on the order of adding.
__extension__ using Uint128 = unsigned __int128;
__extension__ using Int128 = __int128;

}  // namespace gpuprof
