// Loading a study, and saving changes. These go one at a time, each naming the version that it was made on.
import { tell } from "./dom.js";
import { placeKey, state, structureNamed, update } from "./state.js";

const HEART_MM = 150, MARGIN_MM = 36;
const GONE = "The editor's server does not answer. Everything that was shown as saved is safe. Run 'fedlv review' again, and open its new address.";
const queue = [];
let saved = Promise.resolve(), opening = 0;

export async function request(path, options) {
  const response = await fetch(path, options).catch(() => null);
  if (!response || response.status === 403) throw Object.assign(new Error(GONE), { lasting: true });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: `The server failed (${response.status}). Its terminal says why.` }));
  throw Object.assign(new Error(answer.error), answer);
}

export const requestJson = async (path, options) => (await request(path, options)).json();
export const complain = error => tell(error.message, error);

/** Show a study, at its first doubt or else its base, unless a `place` is given. Changes are saved first. */
export async function openStudy(id, place = {}) {
  const turn = ++opening, isWanted = () => turn === opening;
  update({ opening: true });
  await saved;
  try {
    const study = await requestJson(`studies/${id}`);
    if (!isWanted()) return;
    const [frames, slices] = study.shape, ed = study.cycles.lv?.ED ?? 0, outlines = new Map(Object.entries(study.outlines));
    const drawn = outlines.get(study.drawn[ed]), filled = [...drawn.keys()].filter(slice => drawn[slice].lv.length);
    const first = study.concerns.find(each => "slice" in each) ?? { slice: filled.at(study.baseFirst ? 0 : -1) ?? slices >> 1, frame: ed };
    const [slice, frame] = place.slice < slices && place.frame < frames ? [place.slice, place.frame] : [first.slice, first.frame];
    tell();
    update({
      study, outlines, slice, frame, pixels: [], longAxes: [], view: 0, heart: heartOf(study, drawn), playing: false,
      zoom: 1, pan: [0, 0], brightness: 0, contrast: 0, failed: false, opening: false,
    });
    const byNeed = new Set([frame, ...Object.values(study.cycles).flatMap(Object.values), ...study.drawn.keys()]);
    for (const [order, each] of [...byNeed].entries()) {
      const [pixels] = await Promise.all([request(`studies/${id}/pixels/${each}`).then(answer => answer.arrayBuffer()), loadOutlines(each)]);
      if (state.study?.id !== id || state.outlines !== outlines) return;
      state.pixels[each] = new Uint16Array(pixels);
      update();
      if (order === Math.min(1, frames - 1)) loadLongAxes(id);
    }
  } catch (error) {
    if (!isWanted()) return;
    update({ study: state.study?.id === id ? state.study : null, opening: false, playing: false });
    tell(error.message, { lasting: true });
  }
}

async function loadLongAxes(id) {
  const views = await requestJson(`studies/${id}/long-axes`).catch(() => []);  // they only help
  if (state.study?.id === id) update({ longAxes: views.map(view => ({ ...view, levels: atob(view.levels) })) });
}

const loading = new Map();
/** Fetch a frame's outlines, of the present mask or of the `model`'s, unless they are known. */
export function loadOutlines(frame, { model = false } = {}) {
  const { study, outlines } = state, digest = (model ? study.modelDrawn : study.drawn)[frame];
  if (outlines.has(digest)) return null;
  const path = `studies/${study.id}/outlines/${model ? 0 : study.version}/${frame}`;
  if (loading.get(path)?.outlines !== outlines) {
    loading.set(path, { outlines, done: requestJson(path).then(found => {
      outlines.set(digest, found[digest]);
      loading.delete(path);
      update();
    }, complain) });
  }
  return loading.get(path).done;
}

function heartOf({ shape, spacing }, drawn) {
  const points = drawn.flatMap(slice => Object.values(slice).flat(2));
  const spans = [0, 1].map(axis => points.length
    ? points.reduce(([low, high], point) => [Math.min(low, point[axis]), Math.max(high, point[axis])], [Infinity, -Infinity])
    : [0, shape[2 + axis] - 1]);
  const sides = spans.map(([low, high], axis) => (high - low) * spacing[1 + axis] + MARGIN_MM);
  return { centre: spans.map(([low, high]) => (low + high) / 2), side: Math.max(points.length ? 0.6 * HEART_MM : HEART_MM, ...sides) };
}

function show(study) {
  for (const [digest, slices] of Object.entries(study.outlines)) state.outlines.set(digest, slices);
  update({ study });
}

/** Take up what another tab, a command or another program has changed. */
export async function refresh() {
  const before = state.study;
  if (!before || state.saving) return;
  const study = await requestJson(`studies/${before.id}`).catch(complain);
  if (!study || state.study !== before || state.saving || state.unsaved.size) return;
  if (study.version !== before.version) {
    state.swappedAt = performance.now();
    tell("This study was changed elsewhere, and is now shown as it is.");
  }
  show(study);
}

/**
 * Save a change on the slice and frame that are shown, and resolve to whether that worked.
 * A function is called when its turn comes, for a change that builds on those before it.
 */
export function save(change) {
  const place = { frame: state.frame, slice: state.slice };
  if (state.opening) return Promise.resolve(void state.unsaved.clear());
  return new Promise(resolve => {
    queue.push({ change, place, resolve });
    update({ saving: queue.length, failed: false });
    if (queue.length === 1) saved = sendAll();
  });
}

/** Each ventricle has its own ED and ES, so it is easy to correct one in a frame that gives no number. */
function tellIfUnmeasured({ kind, frame, ventricle, rings = {}, structures = [], every_frame }) {
  const changed = new Set(kind === "drop" && !every_frame ? [ventricle] : [...Object.keys(rings), ...structures].map(name => structureNamed(name).ventricle));
  const cycles = [...changed].map(name => state.study.cycles[name]);
  if (!cycles.length || !cycles.every(cycle => cycle && cycle.ED !== frame && cycle.ES !== frame)) return;
  tell(`Saved. The ${[...changed][0].toUpperCase()}'s volumes are those of frames ${cycles[0].ED} (ED) and ${cycles[0].ES} (ES), so they stay as they were.`);
}

async function sendAll() {
  try {
    for (; queue.length; queue.shift()) {
      const { change, place, resolve } = queue[0];
      const action = { ...place, ...(typeof change === "function" ? change(place) : change), version: state.study.version };
      const body = JSON.stringify(action, (_, value) => typeof value === "number" ? Math.round(100 * value) / 100 : value);
      show(await requestJson(`studies/${state.study.id}`, { method: "POST", body }));
      const key = placeKey(action.frame, action.slice);
      if (state.unsaved.get(key) === action.rings) state.unsaved.delete(key);
      tellIfUnmeasured(action);
      resolve(true);
    }
  } catch (error) {
    for (const { resolve } of queue.splice(0)) resolve(false);
    state.unsaved.clear();
    if (error.study) show(error.study);
    complain(error);
    update({ failed: true });
  }
  update({ saving: 0 });
}
