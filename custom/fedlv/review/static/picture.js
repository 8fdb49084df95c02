// Drawing one slice with its contours, on any canvas.
import { greyPicture } from "./dom.js";
import { loadOutlines } from "./server.js";
import { isDropped, modelRingsAt, placeKey, ringsAt, state } from "./state.js";

const MAX_PICTURES = 400, EVENING = [1, 6, 15, 20, 15, 6, 1].map(weight => weight / 64);
let pictures = new Map(), windows = [], madeOf = null, madeWith = "";

/** A function from a slice's stored values to grey levels. Each slice has its own, as coils shade some. */
export function windowOf(slice, frame) {
  if (madeOf !== state.pixels) [madeOf, madeWith, windows] = [state.pixels, "", []];
  const [darkest, brightest] = windows[slice] ??= rangeAroundHeart(slice, frame);
  const width = Math.max(1, brightest - darkest) * 2 ** -state.contrast;
  const middle = (darkest + brightest) / 2 - state.brightness * (brightest - darkest);
  return value => 127.5 + 255 * (value - middle) / width;
}

function rangeAroundHeart(slice, frame) {
  const { shape: [, , width, height], spacing } = state.study, { centre, side } = state.heart, values = [];
  const [xs, ys] = [width, height].map((size, axis) => [-1, 1].map(way =>
    Math.round(Math.min(size - 1, Math.max(0, centre[axis] + way * side / 2 / spacing[1 + axis])))));
  for (let y = ys[0]; y <= ys[1]; y += 2) for (let x = xs[0]; x <= xs[1]; x += 2) values.push(state.pixels[frame][(slice * height + y) * width + x]);
  const sorted = Uint16Array.from(values).sort();
  return [0.005, 0.995].map(share => sorted[Math.floor(share * sorted.length)]);
}

function pictureOf(frame, slice) {
  const [, , width, height] = state.study.shape, pixels = state.pixels[frame], level = windowOf(slice, frame);
  const window = `${state.brightness} ${state.contrast}`, key = placeKey(frame, slice);
  if (madeWith !== window || pictures.size > MAX_PICTURES) [madeWith, pictures] = [window, new Map()];
  if (!pictures.has(key)) pictures.set(key, greyPicture(width, height, at => level(pixels[slice * width * height + at])));
  return pictures.get(key);
}

/** From the mask's points to a canvas of this size, with the heart in the middle, seen from the apex. */
export function viewOf(width, height, zoom = 1, pan = [0, 0]) {
  const { spacing, mirrored } = state.study, { centre, side } = state.heart, perMm = zoom * Math.min(width, height) / side;
  return new DOMMatrix().translate(width / 2 + pan[0], height / 2 + pan[1])
    .scale(perMm * spacing[1], perMm * spacing[2] * (mirrored ? -1 : 1)).translate(-centre[0], -centre[1]);
}

export function placed(view, [x, y]) {
  return [view.a * x + view.c * y + view.e, view.b * x + view.d * y + view.f];
}

/** Draw a picture whose pixels have their centres at whole coordinates. */
export function drawPicture(pen, view, picture) {
  pen.save();
  pen.transform(view.a, view.b, view.c, view.d, view.e, view.f);
  pen.drawImage(picture, -0.5, -0.5);
  pen.restore();
}

export function strokeRings(pen, view, rings, style, dash = []) {
  Object.assign(pen, style).setLineDash(dash);
  pen.beginPath();
  for (const ring of rings) {
    // Evened out by a fraction of a pixel, which takes away the last of the pixels' steps.
    const even = (index, axis) => EVENING.reduce((sum, weight, tap) => sum + weight * ring.at((index + tap - 3) % ring.length)[axis], 0);
    const points = ring.map((point, index) => placed(view, ring.length > 24 ? [even(index, 0), even(index, 1)] : point));
    const after = index => points[index].map((value, axis) => (value + points[(index + 1) % points.length][axis]) / 2);
    pen.moveTo(...after(points.length - 1));
    points.forEach((point, index) => pen.quadraticCurveTo(...point, ...after(index)));
  }
  pen.stroke();
}

/** A dropped ventricle is dashed. The `bold` structure is the one that the pointer would change. */
export function drawSlice(pen, view, frame, slice, { lineWidth, bold = null, compare = false }) {
  if (state.pixels[frame]) drawPicture(pen, view, pictureOf(frame, slice));
  if (state.hidden) return;
  loadOutlines(frame);
  if (compare) {
    loadOutlines(frame, { model: true });
    strokeRings(pen, view, Object.values(modelRingsAt(frame, slice) ?? {}).flat(), { strokeStyle: "#ffe27a", lineWidth: 1.2 }, [2, 3]);
  }
  const rings = ringsAt(frame, slice) ?? {};
  for (const { name, colour, ventricle } of state.study.structures.toReversed()) {  // the cavity on top
    const isOut = isDropped(ventricle, frame, slice) && !state.unsaved.get(placeKey(frame, slice))?.[name];
    const style = { strokeStyle: colour, lineWidth: lineWidth * (name === bold ? 1.6 : 1), globalAlpha: isOut ? 0.55 : 1 };
    strokeRings(pen, view, rings[name] ?? [], style, isOut ? [2 * lineWidth, 4 * lineWidth] : []);
  }
  pen.globalAlpha = 1;
}
