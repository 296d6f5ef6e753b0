// Batches the changes of one frame into one paint.

let paint = () => {};
let isScheduled = false;

/** @param {() => void} paintFunction */
export function setPaintFunction(paintFunction) {
  paint = paintFunction;
}

export function repaint() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    paint();
  });
}
