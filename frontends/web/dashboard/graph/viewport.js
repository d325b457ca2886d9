// Panning and zooming, by pointer, wheel and keys. Until the reader does either, all is fitted in.

import { useRef, useState } from "../dom.js";

/** @typedef {{width: number, height: number}} Size */
/** @typedef {{x: number, y: number, scale: number}} Camera */

const MARGIN = 22;
const STEP = 60;

/**
 * @param {Size} content
 * @param {Size} frame
 */
export const scaleToFit = (content, frame) =>
  Math.max(
    0.01,
    Math.min(
      1.1,
      (frame.width - 2 * MARGIN) / content.width,
      (frame.height - 2 * MARGIN) / content.height,
    ),
  );

/**
 * @param {Size} content
 * @param {Size} frame
 */
export function useViewport(content, frame) {
  const [moved, setMoved] = useState(/** @type {Camera | null} */ (null));
  const dragging = useRef(false);
  const fit = scaleToFit(content, frame);
  const fitted = {
    x: (frame.width - content.width * fit) / 2,
    y: (frame.height - content.height * fit) / 2,
    scale: fit,
  };
  const camera = moved ?? fitted;

  /** @param {(camera: Camera) => Camera} change */
  const move = (change) => setMoved((last) => change(last ?? fitted));
  /** @type {(right: number, down: number) => void} */
  const pan = (right, down) => move(({ x, y, scale }) => ({ x: x + right, y: y + down, scale }));
  /** @param {number} factor */
  const zoom = (factor, atX = frame.width / 2, atY = frame.height / 2) =>
    move(({ x, y, scale }) => {
      const by = Math.max(fit / 2, Math.min(2.5, scale * factor)) / scale;
      return { x: atX - (atX - x) * by, y: atY - (atY - y) * by, scale: scale * by };
    });
  const reset = () => setMoved(null);

  /**
   * Centres a point of the content, unless it can be read where it is.
   * @param {{x: number, y: number}} point
   */
  const reveal = (point) => {
    const [x, y] = [camera.x + point.x * camera.scale, camera.y + point.y * camera.scale];
    if (camera.scale > 0.5 && x > 0 && y > 0 && x < frame.width && y < frame.height) return;
    setMoved({ x: frame.width / 2 - point.x, y: frame.height / 2 - point.y, scale: 1 });
  };

  /** @type {Record<string, () => void>} */
  const keys = {
    ArrowLeft: () => pan(STEP, 0),
    ArrowRight: () => pan(-STEP, 0),
    ArrowUp: () => pan(0, STEP),
    ArrowDown: () => pan(0, -STEP),
    "+": () => zoom(1.3),
    "=": () => zoom(1.3),
    "-": () => zoom(1 / 1.3),
    0: reset,
  };
  const listeners = {
    onKeyDown: (/** @type {KeyboardEvent} */ event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      keys[event.key]?.();
    },
    onWheel: (/** @type {WheelEvent & {currentTarget: Element}} */ event) => {
      event.preventDefault();
      const { left, top } = event.currentTarget.getBoundingClientRect();
      zoom(Math.exp(-event.deltaY / 500), event.clientX - left, event.clientY - top);
    },
    onPointerDown: (/** @type {PointerEvent & {target: Element}} */ event) => {
      if (event.button !== 0 || event.target.closest("button")) return;
      dragging.current = true;
      event.target.setPointerCapture(event.pointerId);
    },
    onPointerMove: (/** @type {PointerEvent} */ event) => {
      if (dragging.current) pan(event.movementX, event.movementY);
    },
    onLostPointerCapture: () => (dragging.current = false),
  };
  return { camera, listeners, zoom, reset, reveal };
}
