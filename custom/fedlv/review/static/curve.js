// The ventricles' volumes through the beat, with their ED and ES. A click or drag on it goes to a frame.
import { $, clamp, dot, line, penOf, write } from "./dom.js";
import { frameCount, onUpdate, state, update, ventricles } from "./state.js";

const canvas = $("curve"), LEFT = 38, RIGHT = 10, QUIET = "#9aa7b8";
const xOf = frame => LEFT + (canvas.clientWidth - LEFT - RIGHT) * frame / (frameCount() - 1);

function paint() {
  $("cycle").hidden = $("beat").hidden = !state.study || frameCount() < 2;
  if ($("cycle").hidden) return;
  const [pen, width, height] = penOf(canvas), { curves, cycles, times } = state.study;
  const top = 50 * Math.ceil(Math.max(1, ...Object.values(curves).flat()) / 50), yOf = ml => height - 17 - (height - 33) * ml / top;
  for (const ml of [0, top / 2, top]) {
    line(pen, [[LEFT, yOf(ml)], [width - RIGHT, yOf(ml)]], "#343e4d");
    write(pen, ml, [LEFT - 14, yOf(ml) + 4], QUIET, "right");
  }
  write(pen, "ml", [LEFT - 14, 9], QUIET, "right");
  line(pen, [[xOf(state.frame), yOf(0)], [xOf(state.frame), yOf(top)]], "#e4e9f0");
  const moment = `frame ${state.frame}${times ? `, ${times[state.frame].toFixed(0)} ms` : ""}`;
  write(pen, moment, [clamp(xOf(state.frame), 52, width - 52), height - 3], QUIET, "center");
  for (const { name, colour } of ventricles().toReversed()) {
    if (curves[name].some(Boolean)) line(pen, curves[name].map((ml, frame) => [xOf(frame), yOf(ml)]), colour, 1.8);
    for (const [phase, frame] of Object.entries(cycles[name] ?? {})) {
      const [x, y] = [xOf(frame), yOf(curves[name][frame])], isUpper = Object.values(curves).every(each => each[frame] <= curves[name][frame]);
      dot(pen, [x, y], colour, 3.5);
      write(pen, phase, [x, isUpper ? y - 7 : y + 15], colour, "center");
    }
  }
}

canvas.onpointerdown = canvas.onpointermove = event => {
  if (event.buttons !== 1) return;
  canvas.setPointerCapture(event.pointerId);
  update({ frame: clamp(Math.round((event.offsetX - LEFT) / (xOf(1) - LEFT)), 0, frameCount() - 1), playing: false });
};

onUpdate(paint);
