// Every slice at ED and ES, from base to apex: a strip under the large slice, or all of the page's middle.
import { $, make, penOf, write } from "./dom.js";
import { drawSlice, viewOf } from "./picture.js";
import { isDropped, onUpdate, phases, ringsAt, sliceCount, sliceIndex, state, update, ventricles } from "./state.js";

const strip = $("strip");
let tiles = [], builtFor = "";

/** The rows' titles and frames. While all slices play, the first row follows the beat. */
function rows() {
  const shown = Object.entries(phases());
  if (!shown.length || (state.overview && !Object.values(phases()).includes(state.frame))) shown[0] = ["", state.frame];
  return shown;
}

function build(count) {
  tiles = [];
  strip.replaceChildren(...Array.from({ length: sliceCount() }, (_, at) => {
    const slice = sliceIndex(at + 1), end = at ? at + 1 === sliceCount() ? " apex" : "" : " base";
    const canvases = Array.from({ length: count }, (_, row) => {
      const canvas = make("canvas", {
        onclick: () => update({ slice, frame: rows()[row][1], playing: false }),
        ondblclick: () => update({ overview: !state.overview }),
      });
      tiles.push({ canvas, slice, row, isFirst: !at });
      return canvas;
    });
    return make("figure", { slice }, make("figcaption", {}, `${at + 1}${end}`), ...canvases);
  }));
}

/** As few columns as leave every slice in sight. */
function arrange(count) {
  const height = across => Math.ceil(sliceCount() / across) * (strip.clientWidth / across / count + 16);
  let across = 1;
  while (across < 8 && height(across) > strip.clientHeight) across++;
  strip.style.setProperty("--across", across);
  strip.style.setProperty("--phases", count);
}

function paint() {
  if (!state.study) return;
  const shown = rows(), key = [state.study.id, shown.length].join();
  if (builtFor !== key) build(shown.length);
  builtFor = key;
  document.body.classList.toggle("overview", state.overview);
  if (state.overview) arrange(shown.length);
  for (const figure of strip.children) figure.ariaCurrent = figure.slice === state.slice;
  for (const tile of tiles) {
    const { canvas, slice } = tile, [title, frame] = shown[tile.row], rings = ringsAt(frame, slice) ?? {};
    const dropped = ventricles().filter(({ name }) => isDropped(name, frame, slice)).map(({ name }) => name.toUpperCase());
    const isDoubted = state.study.concerns.some(each => each.slice === slice && each.frame === frame);
    canvas.ariaCurrent = slice === state.slice && frame === state.frame;
    const looks = [state.pixels[frame], title, dropped.join(), isDoubted, state.brightness, state.contrast, state.hidden, canvas.clientWidth, state.study.drawn[frame], ...Object.values(rings)];
    if (tile.looks?.length === looks.length && looks.every((each, at) => each === tile.looks[at])) continue;
    tile.looks = looks;
    const [pen, width, height] = penOf(canvas);
    drawSlice(pen, viewOf(width, height, 1.15), frame, slice, { lineWidth: state.overview ? 1.2 : 0.9 });
    Object.assign(pen, { shadowColor: "#000", shadowBlur: 3, font: "600 11px system-ui, sans-serif" });
    if (tile.isFirst || state.overview) write(pen, title, [4, 13], "#fff");
    if (isDoubted) write(pen, "●", [width - 3, 12], "#f0b849", "right");
    if (dropped.length) write(pen, `no ${dropped.join(" ")}`, [width / 2, height - 4], "#ffe27a", "center");
  }
}

onUpdate(paint);
