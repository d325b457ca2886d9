// Elements and hooks. Strings only ever become text nodes or attribute values, never markup.

import { useEffect, useLayoutEffect, useState } from "./vendor/preact/hooks.js";
import { h } from "./vendor/preact/preact.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/preact/hooks.js";
export { h, render } from "./vendor/preact/preact.js";

/** @typedef {import("./vendor/preact/preact.js").Child} Child */

/**
 * @param {string} selector A tag and its classes: "button.quiet.small".
 * @param {{class?: string | false} & Record<string, unknown> | null} [props]
 * @param {Child[]} children
 */
export function el(selector, props, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  if (props?.class) classes.push(props.class);
  return h(tag, { ...props, class: classes.join(" ") || undefined }, ...children);
}

/**
 * An element that has nothing but classes and children.
 * @param {string} selector
 * @param {Child[]} children
 */
export const box = (selector, ...children) => el(selector, null, ...children);

/** Tells the page that something changed: at most once a frame, however often it is raised. */
export class Signal {
  /** @type {Set<() => void>} */
  #listeners = new Set();
  #due = false;

  raise() {
    if (this.#due) return;
    this.#due = true;
    requestAnimationFrame(() => {
      this.#due = false;
      for (const listener of this.#listeners) listener();
    });
  }

  /** @param {() => void} listener */
  listen(listener) {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }
}

/**
 * Draws the component again whenever the signal is raised.
 * @param {Signal} signal
 */
export function useSignal(signal) {
  const [, setCount] = useState(0);
  useLayoutEffect(() => signal.listen(() => setCount((count) => count + 1)), [signal]);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Loads when `identity` or `version` changes. For a new version, the last value stays on show
 * meanwhile, and changes that come during a load lead to only one more.
 * @template T
 * @param {() => Promise<T>} load
 * @param {string} identity
 * @param {unknown} [version]
 * @returns {{value?: T, error?: string}}
 */
export function useLoaded(load, identity, version) {
  /** @typedef {{identity?: string, version?: unknown, value?: T, error?: string}} Outcome */
  const [outcome, setOutcome] = useState(/** @type {Outcome} */ ({}));
  useEffect(() => {
    if (outcome.identity === identity && outcome.version === version) return;
    let wanted = true;
    load().then(
      (value) => wanted && setOutcome({ identity, version, value }),
      (/** @type {unknown} */ error) =>
        wanted && setOutcome({ identity, version, error: messageOf(error) }),
    );
    return () => (wanted = false);
  }, [identity, outcome, outcome.identity === identity && outcome.version === version]);
  return outcome.identity === identity ? outcome : {};
}

/** Runs what a control does, and keeps its failure for showing beside it. */
export function useAction() {
  const [state, setState] = useState({ busy: false, error: "" });
  /** @param {() => Promise<unknown>} action */
  const run = (action) => {
    if (state.busy) return;
    setState({ busy: true, error: "" });
    action().then(
      () => setState({ busy: false, error: "" }),
      (/** @type {unknown} */ error) => setState({ busy: false, error: messageOf(error) }),
    );
  };
  return { ...state, run };
}

/**
 * The size of an element, kept up to date.
 * @param {{current: HTMLElement | null}} ref
 */
export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const measure = () => setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return size;
}

/**
 * A listener for an input's or a select's changes.
 * @param {(value: string) => void} take
 */
export const withValue = (take) => (/** @type {{target: HTMLInputElement}} */ event) =>
  take(event.target.value);

/**
 * A listener for a form, which the browser then does not submit.
 * @param {() => void} act
 */
export const submitting = (act) => (/** @type {Event} */ event) => {
  event.preventDefault();
  act();
};
