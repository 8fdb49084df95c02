// The large slice, and what the pointer does on it.
import { $, clamp, dot, line, penOf } from "./dom.js";
import { shownView } from "./long-axis.js";
import { drawSlice, placed, strokeRings, viewOf } from "./picture.js";
import { distance, mapRings, nearest, nudged, pulled, shifted, splineThrough, subdivided } from "./rings.js";
import { save } from "./server.js";
import { editableRings, onUpdate, placeKey, ringsAt, sliceCount, sliceIndex, sliceNumber, state, structureNamed, update } from "./state.js";

const GRAB_PIXELS = 18, CLICK_PIXELS = 4, WHEEL_PIXELS = 50;
const canvas = $("slice"), mm = () => state.study.spacing.slice(1);
const view = () => viewOf(canvas.clientWidth, canvas.clientHeight, state.zoom, state.pan);
const pixelsPerMm = () => Math.abs(view().a) / mm()[0];
const pointOf = event => placed(view().inverse(), [event.offsetX, event.offsetY]);
const here = () => `${state.study.id} ${placeKey(state.frame, state.slice)} ${state.tool}`;
const drawnName = () => state.structure ?? state.study.structures[0].name;
let pointer = null, gesture = null, sketch = { points: [] }, rolled = 0;

export const isDragging = () => Boolean(gesture);
export const isSketching = () => sketch.points.length > 0 && sketch.where === here();

/** Show rings at once, and give the functions that end a drag by saving them or by taking them back. */
function stroke(move) {
  const key = placeKey(state.frame, state.slice), before = state.unsaved.get(key);
  let rings = null;
  return {
    move(point) {
      const changed = move(point);
      if (changed) state.unsaved.set(key, rings = { ...before, ...changed });
    },
    end() {
      if (rings) save({ kind: "draw", rings });
    },
    cancel: () => state.unsaved.delete(key),
  };
}

/** The contour that the tool would take hold of at this point. */
function target(point) {
  const found = nearest(editableRings(), point, mm());
  return state.tool === "pull" && found.away * pixelsPerMm() > GRAB_PIXELS ? {} : found;
}

const TOOLS = {
  pull(start) {
    const { name, which } = target(start);
    if (!name) return null;
    const rings = ringsAt()[name], ring = subdivided(rings[which]), { index } = nearest({ ring: [ring] }, start, mm());
    return stroke(([x, y]) => ({ [name]: rings.with(which, pulled(ring, index, [x - start[0], y - start[1]], state.radius, mm())) }));
  },
  nudge(start) {
    const { name, away } = target(start);
    if (!name) return null;
    // It begins no larger than the room there is, so that a press beside the line never makes it jump.
    const radius = clamp(away, 1.5, state.radius);
    let rings = ringsAt()[name].map(subdivided), last = start, isMoved = false;
    return { radius, name, ...stroke(point => {
      const steps = Math.ceil(3 * distance(last, point, mm()) / radius);  // small ones, or it would jump the line
      for (let step = 1; step <= steps; step++) {
        const centre = last.map((value, axis) => value + (point[axis] - value) * step / steps);
        isMoved ||= nearest({ rings }, centre, mm()).away < radius;
        rings = rings.map(ring => nudged(ring, centre, radius, mm()));
      }
      last = point;
      return isMoved && { [name]: rings };
    }) };
  },
  move(start) {
    const rings = editableRings();
    return Object.keys(rings).length ? stroke(([x, y]) => mapRings(rings, ring => shifted(ring, [x - start[0], y - start[1]]))) : null;
  },
  draw(start) {
    if (!isSketching()) sketch = { points: [], where: here() };
    const { points } = sketch, isNear = (point, pixels) => distance(point, start, mm()) * pixelsPerMm() < pixels;
    const closes = points.length > 2 && (isNear(points[0], 2 * CLICK_PIXELS) || isNear(points.at(-1), CLICK_PIXELS));
    const count = closes ? points.length : points.push(start);
    return {
      move: point => distance(point, points.at(-1), mm()) * pixelsPerMm() > 2 * CLICK_PIXELS && points.push(point),
      end: () => (closes || points.length > count + 4) && finishSketch(),
      cancel: () => points.splice(0),
    };
  },
};

export function finishSketch() {
  if (!isSketching() || sketch.points.length < 3) return;
  const rings = { [drawnName()]: [splineThrough(sketch.points.splice(0))] };
  state.unsaved.set(placeKey(state.frame, state.slice), rings);
  save({ kind: "draw", rings });
}

export function cancel() {
  gesture?.cancel?.();
  [gesture, sketch] = [null, { points: [] }];
  update();
}

export const takeBackPoint = () => update(void sketch.points.pop());

function viewGesture(event) {
  const { pan, brightness, contrast } = state, by = now => [now.offsetX - event.offsetX, now.offsetY - event.offsetY];
  if (event.button === 2) return { move: (_, now) => update({ contrast: clamp(contrast - by(now)[0] / 150, -3, 4), brightness: clamp(brightness - by(now)[1] / 300, -1, 1) }) };
  return { move: (_, now) => update({ pan: pan.map((value, axis) => value + by(now)[axis]) }) };
}

/** Zoom about a point of the canvas, by default its middle. */
export function zoomBy(factor, about = [canvas.clientWidth / 2, canvas.clientHeight / 2]) {
  const zoom = clamp(state.zoom * factor, 0.25, 12), middle = [canvas.clientWidth / 2, canvas.clientHeight / 2];
  update({ zoom, pan: state.pan.map((value, axis) => about[axis] - middle[axis] + (value + middle[axis] - about[axis]) * zoom / state.zoom) });
}

export const stepSlice = by => update({ slice: sliceIndex(clamp(sliceNumber(state.slice) + by, 1, sliceCount())) });

canvas.onpointerdown = event => {
  if (!state.study || gesture) return;
  canvas.setPointerCapture(event.pointerId);
  const edits = event.button === 0 && !event.shiftKey && !state.hidden && ringsAt();
  gesture = { from: [event.offsetX, event.offsetY], ...(edits && TOOLS[state.tool](pointOf(event)) || viewGesture(event)) };
  update(gesture.end ? { playing: false } : {});
};
canvas.onpointermove = event => {
  if (!state.study) return;
  pointer = pointOf(event);
  if (gesture) gesture.isMoved ||= distance(gesture.from, [event.offsetX, event.offsetY], [1, 1]) > 2;
  if (gesture?.isMoved) gesture.move(pointer, event);
  paint();
};
canvas.onpointerup = () => {
  const ended = gesture;
  gesture = null;
  ended?.end?.();
  update();
};
canvas.onpointercancel = cancel;
canvas.onpointerleave = () => update(void (pointer = null));
canvas.oncontextmenu = event => event.preventDefault();
canvas.addEventListener("wheel", event => {
  event.preventDefault();
  if (!state.study || gesture) return;
  const pixels = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
  if (event.ctrlKey || event.metaKey) zoomBy(2 ** (-clamp(pixels, -60, 60) / 200), [event.offsetX, event.offsetY]);
  else if (event.shiftKey) update({ radius: clamp(state.radius * 2 ** (-pixels / 500), 2, 40) });
  else if (Math.abs(rolled += pixels) >= WHEEL_PIXELS) {
    stepSlice(Math.sign(rolled));
    rolled = 0;
  }
}, { passive: false });

function paint() {
  const [pen] = penOf(canvas);
  if (!state.study) return;
  const shown = view(), aimed = pointer && !state.hidden && ["pull", "nudge"].includes(state.tool) ? target(pointer) : {};
  const bold = gesture?.name ?? aimed.name ?? state.structure;
  drawSlice(pen, shown, state.frame, state.slice, { lineWidth: 1.5, bold, compare: state.compare });
  if (!state.hidden) drawCut(pen, shown);
  if (isSketching()) {
    const colour = structureNamed(drawnName()).colour, points = [...sketch.points, ...(pointer && !gesture ? [pointer] : [])];
    if (gesture || points.length < 3) line(pen, points.map(point => placed(shown, point)), colour, 2);
    else strokeRings(pen, shown, [splineThrough(points)], { strokeStyle: colour, lineWidth: 2 }, [6, 3]);
    for (const point of gesture?.isMoved ? [] : sketch.points) dot(pen, placed(shown, point), "#fff", 2.5);
  } else if (aimed.name && state.tool === "nudge") {
    dot(pen, placed(shown, pointer), "#ffffff30", (gesture?.radius ?? clamp(aimed.away, 1.5, state.radius)) * pixelsPerMm());
  } else if (aimed.name && !gesture) {
    dot(pen, placed(shown, ringsAt()[aimed.name][aimed.which][aimed.index]), "#fff", 3.5);
  }
  canvas.style.cursor = { pull: aimed.name || gesture?.end ? "pointer" : "grab", move: "move" }[state.tool] ?? "crosshair";
}

/** Where the long-axis view crosses this slice: marked only towards the edges, to leave the heart clear. */
function drawCut(pen, shown) {
  const [along, x, y, offset] = shownView().fromMask[2], { centre, side } = state.heart, length = Math.hypot(x, y);
  const depth = (along * state.slice + x * centre[0] + y * centre[1] + offset) / length, reach = side / 2 / mm()[0];
  const at = share => placed(shown, [centre[0] - (depth * x + share * reach * y) / length, centre[1] - (depth * y - share * reach * x) / length]);
  for (const way of [-1, 1]) line(pen, [at(0.9 * way), at(4 * way)], "#ffffff70", 1, [4, 4]);
}

onUpdate(paint);
