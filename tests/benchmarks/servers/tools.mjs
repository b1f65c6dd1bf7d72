// The three tools that both Node contestants serve.
const data = (value) => ({ content: [{ type: "text", text: JSON.stringify(value) }], structuredContent: { result: value } });

export const add = ({ a, b }) => data(a + b);
export const rows = ({ n }) =>
  data(Array.from({ length: n }, (_, i) => ({ id: i, name: `row ${i}`, score: i + 0.5, active: i % 2 === 0 })));
export const echo = ({ text }) => ({ content: [{ type: "text", text }] });
