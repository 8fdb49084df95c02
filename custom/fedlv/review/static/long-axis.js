// Where each slice cuts the long axis: on the study's long-axis cines, and on cuts through the stack itself.
import { $, dot, greyPicture, line, penOf, write } from "./dom.js";
import { drawPicture, placed, windowOf } from "./picture.js";
import { crossings } from "./rings.js";
import { frameCount, isDropped, onUpdate, ringsAt, sliceCount, sliceNumber, state, update } from "./state.js";

const canvas = $("axis");
let centre = null, centreOf = null, made = {};
const times = (row, slice, [x, y]) => row[0] * slice + row[1] * x + row[2] * y + row[3];

export const viewCount = () => state.longAxes.length + 2;

/** A view has its `size` and `spacing`, each slice's `cuts`, and `fromMask`, to its x, y and the depth off it. */
export const shownView = () => state.longAxes[state.view] ?? throughStack(state.view - state.longAxes.length);

function cavityCentre() {
  if (centreOf !== state.heart) {
    const points = [...Array(sliceCount()).keys()].flatMap(slice => ringsAt(state.study.cycles.lv?.ED ?? 0, slice)?.lv.flat() ?? []);
    const mean = axis => points.length ? points.reduce((sum, point) => sum + point[axis], 0) / points.length : state.heart.centre[axis];
    [centre, centreOf] = [[0, 1].map(axis => Math.round(mean(axis))), state.heart];
  }
  return centre;
}

/** The slices one under the other, base first, cut through the cavity along one of their axes. */
function throughStack(axis) {
  const { shape, spacing, baseFirst } = state.study, slices = sliceCount(), middle = cavityCentre();
  const width = Math.min(shape[2 + axis], Math.round(state.heart.side / spacing[1 + axis]));
  const start = Math.round(Math.max(0, Math.min(shape[2 + axis] - width, state.heart.centre[axis] - width / 2)));
  const unit = (which, offset) => [0, Number(which === 0), Number(which === 1), -offset];
  return {
    name: `Through the stack, ${axis ? "top to bottom" : "left to right"}`,
    size: [width, slices],
    spacing: [spacing[1 + axis], spacing[0]],
    cuts: Array.from({ length: slices }, (_, slice) => [-width, 2 * width].map(x => [x, sliceNumber(slice) - 1])),
    fromMask: [unit(axis, start), baseFirst ? [1, 0, 0, 0] : [-1, 0, 0, slices - 1], unit(1 - axis, middle[1 - axis])],
    levelAt(at) {
      const row = Math.floor(at / width), slice = baseFirst ? row : slices - 1 - row, [x, y] = middle.with(axis, start + at % width);
      return windowOf(slice, state.frame)(state.pixels[state.frame][(slice * shape[3] + y) * shape[2] + x]);
    },
  };
}

function pictureOf(view) {
  const key = [state.study.id, view.name, state.view, state.frame, state.brightness, state.contrast].join(), [width, height] = view.size;
  if (made.key !== key) {
    // The same share of the beat, since a long-axis cine may have more frames or fewer.
    const start = width * height * (Math.round(state.frame * view.frames / frameCount()) % view.frames);
    const levelAt = at => 127.5 + (view.levels.charCodeAt(start + at) - 127.5 + 255 * state.brightness) * 2 ** state.contrast;
    made = { key, picture: greyPicture(width, height, view.levelAt ?? levelAt) };
  }
  return made.picture;
}

/** Turned so that the slices lie level, with the base at the top. */
function fitted(view) {
  const { size, spacing } = view, { clientWidth: width, clientHeight: height } = canvas;
  const inMm = point => point.map((value, axis) => value * spacing[axis]);
  const ends = [0, sliceCount() - 1].sort((a, b) => sliceNumber(a) - sliceNumber(b)), [from, to] = view.cuts[ends[0]].map(inMm);
  let turn = new DOMMatrix().rotate(-Math.atan2(to[1] - from[1], to[0] - from[0]) * 180 / Math.PI).scale(...spacing);
  const level = slice => placed(turn, view.cuts[slice][0])[1];
  if (level(ends[0]) > level(ends[1])) turn = new DOMMatrix().rotate(180).multiply(turn);
  const middle = placed(turn, view.fromMask.slice(0, 2).map(row => times(row, (sliceCount() - 1) / 2, state.heart.centre)));
  const depth = level(ends[1]) - level(ends[0]), sides = view.levels ? [150, depth + 90] : [size[0] * spacing[0], depth + 3 * spacing[1]];
  const scale = Math.min(width / sides[0], (height - 30) / sides[1]);
  return new DOMMatrix().translate(width / 2, height / 2 + 15).scale(scale).translate(-middle[0], -middle[1]).multiply(turn);
}

function paint() {
  const [pen, width, height] = penOf(canvas);
  if (!state.study || !state.pixels[state.frame] || state.overview) return;
  const view = shownView(), shown = fitted(view);
  $("view").textContent = `${view.name} · ${state.view + 1}/${viewCount()} ▸`;
  drawPicture(pen, shown, pictureOf(view));
  if (state.hidden) return;
  Object.assign(pen, { fillStyle: "#000b" }).fillRect(0, 0, 20, height);  // under the slices' numbers
  view.cuts.forEach(([end], slice) => {
    const y = placed(shown, end)[1], isShown = slice === state.slice;
    line(pen, [[20, y], [width, y]], isShown ? "#ffe27a" : "#ffffff38", isShown ? 1.5 : 1);
    write(pen, sliceNumber(slice), [16, y + 4], isShown ? "#ffe27a" : "#c3ccd9", "right");
    for (const { name, colour, ventricle } of state.study.structures.toReversed()) {
      const rings = isDropped(ventricle, state.frame, slice) ? [] : ringsAt(state.frame, slice)?.[name] ?? [];
      for (const point of rings.flatMap(ring => crossings(ring, each => times(view.fromMask[2], slice, each)))) {
        dot(pen, placed(shown, view.fromMask.slice(0, 2).map(row => times(row, slice, point))), colour, isShown ? 3 : 2.2);
      }
    }
  });
}

canvas.onpointerdown = canvas.onpointermove = event => {
  if (!state.study || event.buttons !== 1) return;
  const view = shownView(), gaps = view.cuts.map(([end]) => Math.abs(placed(fitted(view), end)[1] - event.offsetY));
  update({ slice: gaps.indexOf(Math.min(...gaps)) });
};

onUpdate(paint);
