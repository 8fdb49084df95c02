// What the page knows and shows. Change it with `update`, and every part of the page is drawn again.
// A point is [x, y], which are a row and a column of the mask. Slices and frames are the mask's indices.
export const state = {
  study: null,  // as the server last gave it
  pixels: [],  // by frame, once loaded
  outlines: new Map(),  // by a frame's digest: for each slice, each structure's rings
  unsaved: new Map(),  // by `placeKey`: rings that are drawn, and on their way to the server
  longAxes: [], view: 0,
  slice: 0, frame: 0, playing: false,
  structure: null,  // the contour that is chosen; null is all of them
  tool: "pull", radius: 9,  // mm
  heart: null,  // the centre, and the side in mm, of a square around it
  zoom: 1, pan: [0, 0], brightness: 0, contrast: 0,
  hidden: false, compare: false, overview: false,
  saving: 0, failed: false,
  opening: false,  // another study is about to be shown, so this one takes no more changes
  swappedAt: -Infinity,  // when a version from elsewhere took the place of the one that was shown
};

const painters = [];
let isDue = false;

export const onUpdate = painter => painters.push(painter);

export function update(changes = {}) {
  Object.assign(state, changes);
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    for (const painter of painters) painter();
  });
}

export const placeKey = (frame, slice) => `${frame} ${slice}`;
export const frameCount = () => state.study.shape[0];
export const sliceCount = () => state.study.shape[1];
export const sliceNumber = slice => state.study.baseFirst ? slice + 1 : sliceCount() - slice;
export const sliceIndex = number => state.study.baseFirst ? number - 1 : sliceCount() - number;
export const structureNamed = name => state.study.structures.find(each => each.name === name);
export const ventricles = () => state.study.structures.filter(each => each.ventricle === each.name);
export const chosenVentricle = () => structureNamed(state.structure)?.ventricle ?? ventricles()[0].name;
export const chosenNames = () => state.structure ? [state.structure] : state.study.structures.map(each => each.name);

/** The chosen ventricle's ED and ES, by phase, or else the left one's. */
export const phases = () => state.study.cycles[chosenVentricle()] ?? state.study.cycles[ventricles()[0].name] ?? {};

export const isDropped = (ventricle, frame = state.frame, slice = state.slice) =>
  state.study.drops.some(drop => drop[0] === frame && drop[1] === slice && drop[2] === ventricle);

/** Each structure's rings on a slice, dropped or not. Undefined until they are loaded. */
export function ringsAt(frame = state.frame, slice = state.slice) {
  const saved = state.outlines.get(state.study.drawn[frame])?.[slice];
  return saved && { ...saved, ...state.unsaved.get(placeKey(frame, slice)) };
}

export const modelRingsAt = (frame, slice) => state.outlines.get(state.study.modelDrawn[frame])?.[slice];

/** The rings that an edit may change, by structure: the chosen ones, unless they are dropped. */
export function editableRings(frame = state.frame, slice = state.slice, names = chosenNames()) {
  const rings = ringsAt(frame, slice) ?? {};
  const editable = names.filter(name => rings[name]?.length && !isDropped(structureNamed(name).ventricle, frame, slice));
  return Object.fromEntries(editable.map(name => [name, rings[name]]));
}
