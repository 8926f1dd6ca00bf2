import js from "@eslint/js";

// The type checker knows the browser's names, and finds those that are not defined.
export default [js.configs.recommended, { languageOptions: { sourceType: "script" }, files: ["**/*.js"], rules: { "no-undef": "off" } }];
