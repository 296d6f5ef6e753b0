import js from "@eslint/js";
import globals from "globals";

const markupSinks = [
  "innerHTML",
  "outerHTML",
  "insertAdjacentHTML",
  "setHTMLUnsafe",
  "createContextualFragment",
  "srcdoc",
];

export default [
  js.configs.recommended,
  {
    rules: { eqeqeq: "error", "no-eval": "error", "no-new-func": "error", "no-var": "error", "prefer-const": "error" },
  },
  {
    files: ["internal/admin/dashboard/page/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...markupSinks.map((property) => ({
          property,
          message: "Names come from clients and must stay text: use h().",
        })),
      ],
    },
  },
  // An example runs in Node, and may hand functions to a browser.
  { files: ["examples/**/*.mjs", "integration/testdata/*.mjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
