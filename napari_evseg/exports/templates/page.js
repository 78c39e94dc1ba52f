"use strict";
const byId = (id) => document.getElementById(id);
const viewer = byId("viewer"), stage = byId("stage");
const [width, height, mpp] = ["width", "height", "mpp"].map((name) => Number(viewer.dataset[name]));
const MOST_ZOOM = 8, LONGEST_BAR = 160;
// The picture's pixel at the viewer's centre, and the screen pixels to one of the picture's.
let x = width / 2, y = height / 2, zoom = 0;

const fittingZoom = () => Math.min(viewer.clientWidth / width, viewer.clientHeight / height);
const clamp = (value, least, most) => Math.min(Math.max(value, least), Math.max(least, most));

function draw() {
  zoom = clamp(zoom, fittingZoom(), MOST_ZOOM);
  x = clamp(x, 0, width);
  y = clamp(y, 0, height);
  Object.assign(stage.style, {
    left: `calc(50% - ${x * zoom}px)`, top: `calc(50% - ${y * zoom}px)`,
    width: `${width * zoom}px`, height: `${height * zoom}px`, maxWidth: "none", maxHeight: "none",
  });
  drawScaleBar();
  hideCrowdedPins();
}

function drawScaleBar() {
  const longest = (LONGEST_BAR * mpp) / zoom, power = 10 ** Math.floor(Math.log10(longest));
  const microns = power * [5, 2, 1].find((step) => step * power <= longest);
  byId("bar").style.width = `${(microns / mpp) * zoom}px`;
  byId("length").textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
}

// Of two numbers that would overlap, the larger region's shows. Zooming in brings the other out.
function hideCrowdedPins() {
  const shown = [];
  for (const pin of byId("pins").children) {
    const a = pin.firstChild.getBoundingClientRect();
    const overlaps = (b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    if (!pin.classList.toggle("crowded", shown.some(overlaps))) shown.push(a);
  }
}

// The place under the pointer stays under it.
function zoomBy(factor, event) {
  const box = viewer.getBoundingClientRect(), next = clamp(zoom * factor, fittingZoom(), MOST_ZOOM);
  if (event) {
    x += (event.clientX - box.left - box.width / 2) * (1 / zoom - 1 / next);
    y += (event.clientY - box.top - box.height / 2) * (1 / zoom - 1 / next);
  }
  zoom = next;
  draw();
}

function show(x0, y0, x1, y1, share) {
  [x, y] = [(x0 + x1) / 2, (y0 + y1) / 2];
  zoom = Math.min(3, share * Math.min(viewer.clientWidth / (x1 - x0), viewer.clientHeight / (y1 - y0)));
  draw();
}

function moveBy(right, down) {
  x -= right / zoom;
  y -= down / zoom;
  draw();
}

const showAll = () => show(0, 0, width, height, 1);
const isControl = (event) => event.target.closest("a, button");
byId("in").onclick = () => zoomBy(2);
byId("out").onclick = () => zoomBy(0.5);
byId("fit").onclick = showAll;
viewer.ondblclick = (event) => isControl(event) || zoomBy(event.shiftKey ? 0.5 : 2, event);

// A plain wheel scrolls the page until the slide has been clicked.
viewer.addEventListener("wheel", (event) => {
  if (!(event.ctrlKey || event.metaKey || viewer.contains(document.activeElement))) return;
  event.preventDefault();
  zoomBy(2 ** clamp(-event.deltaY / 200, -1, 1), event);
}, { passive: false });

viewer.onpointerdown = (last) => {
  if (isControl(last) || last.button) return;
  viewer.setPointerCapture(last.pointerId);
  viewer.onpointermove = (event) => {
    moveBy(event.clientX - last.clientX, event.clientY - last.clientY);
    last = event;
  };
};
viewer.onlostpointercapture = () => { viewer.onpointermove = null; };

viewer.onkeydown = (event) => {
  const step = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
  const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
  if (event.ctrlKey || event.metaKey || !(step || factor)) return;
  event.preventDefault();
  if (step) moveBy(...step); else zoomBy(factor);
};

for (const box of document.querySelectorAll("[data-layer]")) {
  box.onchange = () => {
    byId(box.dataset.layer).toggleAttribute("hidden", !box.checked);
    hideCrowdedPins();
  };
  box.onchange(); // A browser may bring ticks back on reloading.
}
document.onkeydown = (event) => {
  if (event.key.toLowerCase() !== "m" || event.ctrlKey || event.metaKey) return;
  document.querySelector("[data-layer=tumor]").click();
};
for (const button of document.querySelectorAll("[data-corners]")) {
  button.onclick = () => {
    show(...JSON.parse(button.dataset.corners), 0.7);
    viewer.scrollIntoView({ block: "center" });
  };
}
new ResizeObserver(draw).observe(viewer);
window.onbeforeprint = showAll;
showAll();
