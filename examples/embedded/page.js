// The web page's script: turns a drawing into an MNIST image, and shows what the network, built as
// WebAssembly, makes of it.
"use strict";

const SIDE = 28, DIGIT_SIDE = 20, DIGITS = 10;
const paper = document.getElementById("paper");
const pen = paper.getContext("2d", { willReadFrequently: true });
const verdict = document.getElementById("verdict");
Object.assign(pen, { lineWidth: 22, lineCap: "round" });

const rows = Array.from({ length: DIGITS }, (_, digit) => {
  const row = document.createElement("label");
  row.innerHTML = `${digit} <meter></meter> <span></span>`;
  return document.getElementById("chances").appendChild(row);
});

function forEachInk(visit) {
  const { data, width } = pen.getImageData(0, 0, paper.width, paper.height);
  for (let i = 0; i < data.length / 4; i++) {
    if (data[4 * i + 3]) visit(i % width, Math.floor(i / width), data[4 * i + 3]);
  }
}

// As in MNIST, the digit fits a square of 20 pixels, and its centre of mass is in the middle.
function drawingAsPixels() {
  let left = Infinity, right = 0, top = Infinity, bottom = 0, mass = 0, sumX = 0, sumY = 0;
  forEachInk((x, y, ink) => {
    [left, right] = [Math.min(left, x), Math.max(right, x + 1)];
    [top, bottom] = [Math.min(top, y), Math.max(bottom, y + 1)];
    [mass, sumX, sumY] = [mass + ink, sumX + x * ink, sumY + y * ink];
  });
  const scale = Math.min(1, DIGIT_SIDE / Math.max(right - left, bottom - top));
  const sums = new Float32Array(SIDE * SIDE);
  forEachInk((x, y, ink) => {
    const column = Math.round((x - sumX / mass) * scale + SIDE / 2);
    const row = Math.round((y - sumY / mass) * scale + SIDE / 2);
    if (Math.min(row, column) >= 0 && Math.max(row, column) < SIDE) {
      sums[row * SIDE + column] += ink * scale * scale;
    }
  });
  return Uint8ClampedArray.from(sums);
}

function show(chances) {
  const best = chances ? chances.indexOf(Math.max(...chances)) : -1;
  verdict.textContent = chances ? `That looks like ${best}.` : "Draw one digit, large.";
  rows.forEach((row, digit) => {
    row.classList.toggle("best", digit === best);
    row.querySelector("meter").value = chances ? chances[digit] : 0;
    row.querySelector("span").textContent = chances ? `${(100 * chances[digit]).toFixed(1)}%` : "";
  });
}

async function start() {
  const kiln = await loadDigits();
  const check = (status) => {
    if (status !== 0) throw new Error(kiln.UTF8ToString(kiln._kn_error_message()));
  };
  check(kiln._digits_start());
  const pixels = kiln._malloc(SIDE * SIDE), chances = kiln._malloc(4 * DIGITS);

  function drawLine(from, to) {
    pen.beginPath();
    pen.moveTo(from.offsetX, from.offsetY);
    pen.lineTo(to.offsetX + 0.01, to.offsetY); // some browsers draw no line of length 0
    pen.stroke();
    kiln.HEAPU8.set(drawingAsPixels(), pixels);
    check(kiln._digits_read(pixels, chances));
    show(new Float32Array(kiln.HEAPU8.buffer, chances, DIGITS));
  }

  let last = null;
  function continueStroke({ offsetX, offsetY }) {
    const here = { offsetX, offsetY };
    drawLine(last ?? here, here);
    last = here;
  }
  paper.onpointerdown = (event) => {
    paper.setPointerCapture(event.pointerId);
    continueStroke(event);
  };
  paper.onpointermove = (event) => {
    if (last) continueStroke(event);
  };
  paper.onpointerup = paper.onpointercancel = () => {
    last = null;
  };
  document.getElementById("clear").onclick = () => {
    pen.clearRect(0, 0, paper.width, paper.height);
    show(null);
  };
  show(null);
}

start().catch((error) => {
  verdict.textContent = `The network did not start: ${error.message}`;
});
