// Describes elements and patches the document to match.
// A string can only become a text node or an attribute's value, so no name is ever read as markup.
// Elements are changed in place, which keeps focus, selection and scroll across refreshes.

/**
 * @typedef {string | number | boolean | undefined} Value
 * @typedef {object} SpecialProps
 * @property {string} [key] Identifies an element among its siblings when they move.
 * @property {Record<string, string | number>} [css] Set through the CSSOM, as the content policy forbids `style`.
 * @property {(event: MouseEvent) => void} [onclick]
 * @property {(event: KeyboardEvent) => void} [onkeydown]
 * @property {(event: Event) => void} [oninput]
 * @property {(event: Event) => void} [onchange]
 * @property {(event: Event) => void} [onfocus]
 * @typedef {SpecialProps & Record<string, Value | SpecialProps[keyof SpecialProps]>} Props
 * @typedef {{tag: string, props: Props, children: (View | string)[]}} View
 * @typedef {View | string | false | null | undefined} Leaf
 * @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child
 */

const svgTags = new Set(["svg", "g", "rect", "line", "title"]);

/** @type {WeakMap<Node, View>} */
const renderedViews = new WeakMap();

/**
 * @param {string} selector A tag with its classes, such as "td.number.faint".
 * @param {Props} [props]
 * @param {...Child} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (typeof props.class === "string") classes.push(props.class);
  return {
    tag,
    props: { ...props, class: classes.join(" ") || undefined },
    children: flattenChildren(children),
  };
}

/** @param {Child[]} children */
function flattenChildren(children) {
  return children.flat(2).filter(/** @returns {child is View | string} */ (child) => Boolean(child));
}

/**
 * @param {Element} root
 * @param {Child[]} children
 */
export function render(root, children) {
  const focused = document.activeElement;
  const fallback = focused?.closest("[data-focus-fallback]");
  patchChildren(root, flattenChildren(children));
  if (!(focused instanceof HTMLElement) || document.activeElement === focused) return;
  // Moving an element drops its focus. If it is gone, its panel takes over.
  const focusTarget = focused.isConnected
    ? focused
    : (fallback?.querySelector('[role=grid] [tabindex="0"]') ?? fallback);
  if (focusTarget instanceof HTMLElement) focusTarget.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {(View | string)[]} views
 */
function patchChildren(parent, views) {
  const unusedNodes = Map.groupBy(parent.childNodes, (node) => getViewKey(renderedViews.get(node) ?? ""));
  const nodes = views.map((view) => unusedNodes.get(getViewKey(view))?.shift() ?? createNode(view));
  for (const unused of unusedNodes.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  nodes.forEach((node, i) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    patchNode(node, views[i]);
  });
}

/** @param {View | string} view */
function getViewKey(view) {
  return typeof view === "string" ? "" : `${view.tag} ${view.props.key ?? ""}`;
}

/** @param {View | string} view */
function createNode(view) {
  if (typeof view === "string") return document.createTextNode(view);
  return svgTags.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
}

/**
 * @param {ChildNode} node
 * @param {View | string} view
 */
function patchNode(node, view) {
  if (typeof view === "string") {
    if (node.nodeValue !== view) node.nodeValue = view;
    return;
  }
  const element = /** @type {HTMLElement | SVGElement} */ (node);
  const before = renderedViews.get(node)?.props ?? {};
  renderedViews.set(node, view);
  // Options must be there before a select can take its value.
  patchChildren(element, view.children);
  for (const name of Object.keys({ ...before, ...view.props })) {
    if (name === "css") setStyle(element, before.css ?? {}, view.props.css ?? {});
    else if (name === "value" && element instanceof HTMLInputElement) setText(element, String(view.props.value));
    else if (name === "checked" || (name === "value" && element instanceof HTMLSelectElement)) {
      // The user, or a change of options, changes these properties without a new description.
      if (Reflect.get(element, name) !== view.props[name]) Reflect.set(element, name, view.props[name]);
    } else if (before[name] !== view.props[name]) setProp(element, name, view.props[name]);
  }
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Record<string, string | number>} before
 * @param {Record<string, string | number>} after
 */
function setStyle(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    if (before[name] !== after[name]) element.style.setProperty(name, String(after[name] ?? ""));
  }
}

/**
 * Typing changes a field without a new description, so the field itself is compared.
 * @param {HTMLInputElement} field
 * @param {string} text
 */
function setText(field, text) {
  // A date that is half typed has no value yet.
  if (field.value !== text && !field.validity.badInput) field.value = text;
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {Props[string]} value
 */
function setProp(element, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
  else if (value === undefined || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}
