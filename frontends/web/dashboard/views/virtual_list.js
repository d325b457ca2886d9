// A list of any length, of which only the rows in view are elements. It follows its end until the
// reader scrolls away.

import { box, el, useLayoutEffect, useRef, useSize, useState } from "../dom.js";
import { icon } from "./icons.js";

/** @import { Child } from "../dom.js" */

const SPARE_ROWS = 4;

/**
 * The place of the first row whose serial is at least the one given.
 * @param {{serial: number}[]} rows
 * @param {number} serial
 */
function placeOf(rows, serial) {
  let [low, high] = [0, rows.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((rows[middle]?.serial ?? 0) < serial) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The rows that pass a test, of a list that grows at its end and loses its start. The last few are
 * tested each time, since they may still change, and the rest once.
 * @template {{serial: number}} T
 */
export class Sieve {
  /** @type {T[]} */
  #passed = [];
  #next = 0;
  #test;

  /** @param {(row: T) => boolean} test */
  constructor(test) {
    this.#test = test;
  }

  /** @param {T[]} rows */
  of(rows) {
    const first = rows[0]?.serial ?? 0;
    this.#passed.splice(placeOf(this.#passed, this.#next));
    this.#passed.splice(0, placeOf(this.#passed, first));
    for (const row of rows.slice(Math.max(0, this.#next - first))) {
      if (this.#test(row)) this.#passed.push(row);
    }
    this.#next = first + Math.max(0, rows.length - 200);
    return this.#passed;
  }
}

/**
 * Where a key moves the choice.
 * @param {string} key
 * @param {number} from
 * @param {number} page
 */
function moved(key, from, page) {
  const steps = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page };
  /** @type {Record<string, number>} */
  const all = { ...steps, Home: -Infinity, End: Infinity };
  const step = all[key];
  return step === undefined ? undefined : from + step;
}

/**
 * @template {{serial: number}} T
 * @param {object} props
 * @param {string} props.name Labels it, and must be unique in the page.
 * @param {T[]} props.rows
 * @param {number} props.rowHeight
 * @param {(row: T) => Child} props.draw
 * @param {Child} props.empty
 * @param {T} [props.chosen]
 * @param {(row: T) => void} [props.choose] Makes it a list box.
 */
export function VirtualList({ name, rows, rowHeight, draw, empty, chosen, choose }) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const { height } = useSize(ref);
  // The row at the top and how much of it is hidden, which holds when rows before it are dropped.
  const [anchor, setAnchor] = useState(/** @type {[number, number] | null} */ (null));
  const placed = useRef(0);
  const bottom = Math.max(0, rows.length * rowHeight - height);
  const top = anchor ? Math.min(bottom, placeOf(rows, anchor[0]) * rowHeight + anchor[1]) : bottom;
  const chosenAt = chosen ? placeOf(rows, chosen.serial) : -1;
  const hasChosen = chosen !== undefined && rows[chosenAt] === chosen;

  /** @param {number} offset */
  const anchorAt = (offset) =>
    setAnchor([rows[Math.floor(offset / rowHeight)]?.serial ?? 0, offset % rowHeight]);
  const onScroll = () => {
    const offset = ref.current?.scrollTop ?? 0;
    if (Math.abs(offset - placed.current) < 1 || !ref.current?.clientHeight) return;
    placed.current = offset;
    if (offset >= bottom - 2) setAnchor(null);
    else anchorAt(Math.max(0, offset));
  };
  useLayoutEffect(() => {
    if (!ref.current || Math.abs(top - placed.current) < 1) return;
    // The reader has scrolled since, and the event is on its way.
    if (ref.current.scrollTop < Math.min(placed.current, bottom) - 1) return onScroll();
    ref.current.scrollTop = top;
    placed.current = ref.current.scrollTop;
  });
  useLayoutEffect(() => {
    if (!hasChosen) return;
    const start = chosenAt * rowHeight;
    anchorAt(Math.max(0, Math.min(start, Math.max(top, start + rowHeight - height))));
  }, [chosen]);

  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    const page = Math.floor(height / rowHeight);
    const to = moved(event.key, hasChosen ? chosenAt : rows.length, page);
    const row = to === undefined ? undefined : rows[Math.max(0, Math.min(rows.length - 1, to))];
    if (!row || !choose) return;
    event.preventDefault();
    choose(row);
  };

  const first = Math.max(0, Math.floor(top / rowHeight) - SPARE_ROWS);
  const room = Math.ceil(height / rowHeight) + 2 * SPARE_ROWS;
  const shown = rows.slice(first, first + room);
  /** @type {(row: T, index: number) => object | undefined} */
  const option = (row, index) =>
    choose && {
      id: `${name}-${row.serial}`,
      role: "option",
      "aria-selected": row === chosen,
      "aria-posinset": first + index + 1,
      "aria-setsize": rows.length,
      onClick: () => choose(row),
    };
  const items = shown.map((row, index) =>
    el(
      "div.item",
      {
        // A row that comes into view takes the elements of one that has left.
        key: (first + index) % room,
        style: { height: rowHeight, top: (first + index) * rowHeight },
        ...option(row, index),
      },
      draw(row),
    ),
  );
  const scroller = {
    ref,
    onScroll,
    onKeyDown,
    tabIndex: 0,
    role: choose ? "listbox" : "region",
    "aria-label": name,
    "aria-activedescendant": hasChosen ? `${name}-${chosen.serial}` : undefined,
  };
  const extent = { height: rows.length * rowHeight };
  return box(
    "div.virtual",
    el("div.scroller", scroller, el("div.extent", { style: extent }, items)),
    rows.length === 0 && empty,
    top < bottom && el("button.latest", { onClick: () => setAnchor(null) }, icon("down"), "Latest"),
  );
}
