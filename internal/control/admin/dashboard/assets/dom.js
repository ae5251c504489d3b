// Making and updating elements. Strings only ever become text nodes, and an
// update touches only what has changed, so that focus and selections survive it.

/** @import {Tone} from "./types.js" */

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id @param {new () => T} [type] @returns {T}
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new Error(`the page has no fitting #${id}`);
  return /** @type {T} */ (element);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} [className] @param {(Node | string)[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** @param {string} label @param {() => void} press */
export function button(label, press) {
  return Object.assign(make("button", "", label), { type: "button", onclick: press });
}

/** Makes a table cell that can name its column, where a narrow screen has no room for a heading. @param {string} column */
export function figureCell(column) {
  const cell = make("td", "number");
  cell.dataset.column = column;
  return cell;
}

/** @param {HTMLElement} element @param {string} text @param {Tone} [tone] */
export function show(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  if (tone) element.dataset.tone = tone;
}

/** @template T @typedef {{element: HTMLElement, update: (item: T) => void}} Row */

/**
 * The children of an element, one for each item, kept from one update to the next.
 * @template T
 */
export class List {
  /** @type {Map<string, Row<T>>} */
  #rows = new Map();

  /**
   * @param {HTMLElement} parent
   * @param {(item: T) => string} identify
   * @param {(item: T) => Row<T>} create
   */
  constructor(parent, identify, create) {
    this.parent = parent;
    this.identify = identify;
    this.create = create;
  }

  /** Returns the id of the item whose row has the focus. */
  focused() {
    return [...this.#rows].find(([, row]) => row.element.contains(document.activeElement))?.[0];
  }

  /** @param {T[]} items */
  update(items) {
    const old = this.#rows;
    const focused = old.get(this.focused() ?? "")?.element;
    this.#rows = new Map();
    for (const item of items) {
      const id = this.identify(item);
      const row = this.#rows.get(id) ?? old.get(id) ?? this.create(item);
      row.update(item);
      this.#rows.set(id, row);
      old.delete(id);
    }
    for (const { element } of old.values()) {
      if (element === focused) this.parent.closest("section")?.querySelector("h2")?.focus({ preventScroll: true });
      element.remove();
    }
    this.#order(focused);
  }

  /** Moving an element takes its focus away, so the others move around that one. @param {HTMLElement} [fixed] */
  #order(fixed) {
    let place = this.parent.firstElementChild;
    for (const { element } of this.#rows.values()) {
      if (element === place || element === fixed) place = element.nextElementSibling;
      else this.parent.insertBefore(element, place);
    }
  }
}
