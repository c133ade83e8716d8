// φ and its derivatives on one plane's responses. The formulas are those of `reference.influence`.
#pragma once
#include "memory.cuh"

using Responses = float[DOWN][ACROSS];
#define EACH_RESPONSE EACH(d, DOWN) EACH(a, ACROSS)

// A potential's φ(z), and its derivatives by z and by k = 1/scale.
struct Slopes {
  float value, by_response, by_coefficient;
};

INLINE Slopes potential(float z, float k) {
  if constexpr (INFLUENCE == L1) {
    return {z > 0 ? 1.f : z < 0 ? -1.f : z, 0.f, 0.f};
  } else if constexpr (INFLUENCE == HUBER) {
    const float u = z * k;
    const bool linear = !(fabsf(u) > 1);  // a NaN stays one
    return {linear ? u : copysignf(1.f, u), linear ? k : 0.f, linear ? z : 0.f};
  } else {
    const float u = z * k, r = reciprocal(1 + u * u);
    return {2 * k * u * r, 2 * k * k * r * (2 * r - 1), 4 * u * r * r};
  }
}

// The energies' mixer along each axis of the bank, or its transpose. An axis of one has none.
template <bool TRANSPOSED>
INLINE void mix_down(const Responses& in, Responses& out) {
  auto& mixer = shared.down_mixer;
  EACH_RESPONSE {
    float total = 0;
    EACH(j, DOWN) total += (TRANSPOSED ? mixer[j][d] : mixer[d][j]) * in[j][a];
    out[d][a] = DOWN > 1 ? total : in[d][a];
  }
}

template <bool TRANSPOSED>
INLINE void mix_across(const Responses& in, Responses& out) {
  auto& mixer = shared.across_mixer;
  EACH(a, ACROSS) EACH(d, DOWN) {
    float total = 0;
    EACH(j, ACROSS) total += (TRANSPOSED ? mixer[j][a] : mixer[a][j]) * in[d][j];
    out[d][a] = ACROSS > 1 ? total : in[d][a];
  }
}

// The other planes' values stay in `shared.exchanged`, until the caller's next barrier.
template <bool TRANSPOSED>
INLINE void mix_planes(const Thread& thread, const Responses& in, Responses& out) {
  if constexpr (MIXES_ENERGIES) {
    EACH_RESPONSE shared.exchanged[thread.plane][d * ACROSS + a][thread.lane] = in[d][a];
    __syncthreads();
    EACH_RESPONSE out[d][a] = 0;
    EACH(other, PLANES) {
      auto& mixer = shared.plane_mixer;
      const float share = TRANSPOSED ? mixer[other][thread.plane] : mixer[thread.plane][other];
      EACH_RESPONSE out[d][a] += share * shared.exchanged[other][d * ACROSS + a][thread.lane];
    }
  } else {
    EACH_RESPONSE out[d][a] = in[d][a];
  }
}

// z² after each of the three mixers.
struct Energies {
  Responses down, across, whole;

  INLINE Energies(const Thread& thread, const Responses& z) {
    Responses squares;
    EACH_RESPONSE squares[d][a] = z[d][a] * z[d][a];
    mix_down<false>(squares, down);
    mix_across<false>(down, across);
    mix_planes<false>(thread, across, whole);
  }
};

INLINE float coefficient(const Thread& thread, int which, int d, int a) {
  return shared.coefficients[which][thread.plane][d][a];
}

// Replace z by φ(z). The gate is z·r·(w + c·r), where r = 1/(1 + s·energy).
INLINE void influence(const Thread& thread, Responses& z) {
  if constexpr (GATED) {
    const Energies energies(thread, z);
    EACH_RESPONSE {
      const float r = reciprocal(1 + coefficient(thread, 2, d, a) * energies.whole[d][a]);
      z[d][a] *= r * (coefficient(thread, 0, d, a) + coefficient(thread, 1, d, a) * r);
    }
  } else {
    EACH_RESPONSE z[d][a] = potential(z[d][a], coefficient(thread, 0, d, a)).value;
  }
}

INLINE void tally_coefficients(const Thread& thread, int which, const Responses& gradients) {
  const int start = AT_COEFFICIENTS + (which * PLANES + thread.plane) * RESPONSES;
  tally_from<RESPONSES>(start, thread, [&](int n) { return gradients[n / ACROSS][n % ACROSS]; });
}

// From the gradient of the whole energy to that of z², with the mixers' own on the way.
INLINE void energies_backward(const Thread& thread, const Responses& z, const Energies& energies,
                              Responses& by_energy) {
  Responses by_across, by_down;
  mix_planes<true>(thread, by_energy, by_across);
  if constexpr (MIXES_ENERGIES) {
    float by_mixer[PLANES] = {};
    EACH(other, PLANES) EACH_RESPONSE {
      const float others_gradient = shared.exchanged[other][d * ACROSS + a][thread.lane];
      by_mixer[other] += others_gradient * energies.across[d][a];
    }
    __syncthreads();
    tally<PLANES>(thread, [&](int other) { return by_mixer[other]; },
                  [&](int other) { return AT_PLANE_MIXER + other * PLANES + thread.plane; });
  }
  if constexpr (ACROSS > 1) {
    tally_from<ACROSS * ACROSS>(AT_ACROSS_MIXER, thread, [&](int n) {
      float total = 0;
      EACH(d, DOWN) total += by_across[d][n / ACROSS] * energies.down[d][n % ACROSS];
      return total;
    });
  }
  mix_across<true>(by_across, by_down);
  if constexpr (DOWN > 1) {
    tally_from<DOWN * DOWN>(AT_DOWN_MIXER, thread, [&](int n) {
      float total = 0;
      EACH(a, ACROSS) total += by_down[n / DOWN][a] * (z[n % DOWN][a] * z[n % DOWN][a]);
      return total;
    });
  }
  mix_down<true>(by_down, by_energy);
}

INLINE void gate_backward(const Thread& thread, Responses& z, Responses& q) {
  const Energies energies(thread, z);
  if constexpr (MIXES_ENERGIES) __syncthreads();
  Responses r, chain;
  EACH_RESPONSE r[d][a] = reciprocal(1 + coefficient(thread, 2, d, a) * energies.whole[d][a]);
  EACH_RESPONSE chain[d][a] = q[d][a] * z[d][a] * r[d][a];
  tally_coefficients(thread, 0, chain);
  EACH_RESPONSE chain[d][a] *= r[d][a];
  tally_coefficients(thread, 1, chain);
  // From here on it is the gradient of 1/r.
  EACH_RESPONSE {
    chain[d][a] *= -coefficient(thread, 0, d, a) - 2 * coefficient(thread, 1, d, a) * r[d][a];
  }
  Responses by_sensitivity;
  EACH_RESPONSE by_sensitivity[d][a] = chain[d][a] * energies.whole[d][a];
  tally_coefficients(thread, 2, by_sensitivity);
  EACH_RESPONSE chain[d][a] *= coefficient(thread, 2, d, a);
  energies_backward(thread, z, energies, chain);
  EACH_RESPONSE {
    const float response = z[d][a];
    const float w = coefficient(thread, 0, d, a), c = coefficient(thread, 1, d, a);
    const float gain = r[d][a] * (w + c * r[d][a]);
    z[d][a] = q[d][a] * gain + 2 * response * chain[d][a];
    q[d][a] = response * gain;
  }
}

// Replace z by the gradient of ⟨q, φ(z)⟩ and q by φ(z), and tally the gradients of φ's weights.
INLINE void influence_backward(const Thread& thread, Responses& z, Responses& q) {
  if constexpr (GATED) {
    gate_backward(thread, z, q);
  } else {
    const auto slopes = [&](int d, int a) {
      return potential(z[d][a], coefficient(thread, 0, d, a));
    };
    Responses by_coefficient;
    EACH_RESPONSE by_coefficient[d][a] = q[d][a] * slopes(d, a).by_coefficient;
    if constexpr (INFLUENCE != L1) tally_coefficients(thread, 0, by_coefficient);
    EACH_RESPONSE {
      const Slopes found = slopes(d, a);
      z[d][a] = q[d][a] * found.by_response;
      q[d][a] = found.value;
    }
  }
}
