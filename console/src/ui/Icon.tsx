const PATHS = {
  book: "M12 6.5C10 4.8 7 4.3 3.5 4.5v13c3.5-.2 6.5.3 8.5 2 2-1.7 5-2.2 8.5-2v-13c-3.5-.2-6.5.3-8.5 2zm0 0v13",
  sessions: "M4 5h16v11H10l-4 4v-4H4z",
  plugins: "M9 3v5m6-5v5M6 8h12v4a6 6 0 0 1-12 0zm6 10v3",
  overview: "M3 13h4l3-8 4 14 3-6h4",
  system: "M3 5h18v11H3zm6 15h6m-3-4v4",
  light:
    "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8zm0-5v2m0 14v2m9-9h-2M5 12H3m15-6-1 1M7 17l-1 1m12 0-1-1M7 7 6 6",
  dark: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10z",
  signOut: "M10 4H5v16h5m5-12 4 4-4 4m4-4H9",
  plus: "M12 5v14M5 12h14",
  close: "m6 6 12 12M18 6 6 18",
  undo: "M8 5 4 9l4 4M4 9h10a5 5 0 0 1 0 10h-3",
  fork: "M7 4v16m10-16v3c0 5-10 3-10 9",
  compact: "m8 4 4 4 4-4M8 20l4-4 4 4M4 12h16",
  lock: "M5 11h14v9H5zm3 0V8a4 4 0 0 1 8 0v3",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zm5 12 4 4",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
