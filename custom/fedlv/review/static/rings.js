// Reshaping closed lines. A ring is a list of [x, y] in pixels, and `mm` is a pixel's size along each.
export const distance = (one, other, mm) => Math.hypot((one[0] - other[0]) * mm[0], (one[1] - other[1]) * mm[1]);
export const shifted = (ring, by) => ring.map(([x, y]) => [x + by[0], y + by[1]]);
export const mapRings = (byName, change) => Object.fromEntries(Object.entries(byName).map(([name, rings]) => [name, rings.map(change)]));
const around = (ring, index) => ring[(index + ring.length) % ring.length];

/** The same line, with a point at least every pixel, so that it can bend anywhere. */
export function subdivided(ring) {
  return ring.flatMap((point, index) => {
    const next = around(ring, index + 1), steps = Math.ceil(Math.hypot(next[0] - point[0], next[1] - point[1]));
    return Array.from({ length: steps }, (_, step) => point.map((value, axis) => value + (next[axis] - value) * step / steps));
  });
}

/** The structure, ring and point that lie nearest to `place`, and how many mm away. */
export function nearest(byName, place, mm) {
  let best = { away: Infinity };
  for (const [name, rings] of Object.entries(byName)) rings.forEach((ring, which) => ring.forEach((point, index) => {
    const away = distance(point, place, mm);
    if (away < best.away - 0.01) best = { name, which, index, away };  // where two coincide, the first is meant
  }));
  return best;
}

/** Drag one point, which takes along its neighbours within about `reach` mm along the line. */
export function pulled(ring, index, by, reach, mm) {
  const along = [0];
  ring.forEach((point, at) => along.push(along[at] + distance(point, around(ring, at + 1), mm)));
  const length = along.at(-1), width = Math.min(length / 2, 2 * reach + Math.hypot(by[0] * mm[0], by[1] * mm[1]));
  return ring.map(([x, y], at) => {
    const gap = Math.abs(along[at] - along[index]), share = Math.min(gap, length - gap) / width;
    const weight = share < 1 ? (1 + Math.cos(Math.PI * share)) / 2 : 0;
    return [x + weight * by[0], y + weight * by[1]];
  });
}

/** Push the line out of a circle. */
export function nudged(ring, centre, radius, mm) {
  const pushed = ring.map(point => {
    const away = distance(point, centre, mm);
    return away >= radius || !away ? point : point.map((value, axis) => centre[axis] + (value - centre[axis]) * radius / away);
  });
  // Points that were pushed together are thinned, and those that were pushed apart get neighbours.
  let last;
  return subdivided(pushed.filter((point, index) => {
    const isKept = point === ring[index] || !last || distance(point, last, [1, 1]) > 0.3;
    if (isKept) last = point;
    return isKept;
  }));
}

/** Move the line outwards by so many pixels, or inwards. */
export function grown(ring, by) {
  const turn = Math.sign(ring.reduce((sum, [x, y], index) => sum + x * around(ring, index + 1)[1] - y * around(ring, index + 1)[0], 0));
  return ring.map(([x, y], index) => {
    const [before, after] = [around(ring, index - 2), around(ring, index + 2)];
    const step = by * turn / (distance(before, after, [1, 1]) || 1);
    return [x + step * (after[1] - before[1]), y - step * (after[0] - before[0])];
  });
}

/** A closed Catmull-Rom spline through the points. */
export function splineThrough(points) {
  return points.flatMap((point, index) => {
    const [a, b, c, d] = [-1, 0, 1, 2].map(offset => around(points, index + offset));
    const steps = Math.max(1, Math.ceil(distance(b, c, [1, 1])));
    return Array.from({ length: steps }, (_, step) => [0, 1].map(axis => {
      const t = step / steps, [p, q, r, s] = [a[axis], b[axis], c[axis], d[axis]];
      return q + t * (r - p + t * (2 * p - 5 * q + 4 * r - s + t * (3 * (q - r) + s - p))) / 2;
    }));
  });
}

/** Where the line passes from one side of a plane to the other. `depth(point)` is 0 on that plane. */
export function crossings(ring, depth) {
  return ring.flatMap((point, index) => {
    const next = around(ring, index + 1), [here, there] = [depth(point), depth(next)];
    return here < 0 === there < 0 ? [] : [point.map((value, axis) => value + (next[axis] - value) * here / (here - there))];
  });
}
