import { useRef } from "preact/hooks";
import { formatBytes } from "../../ui/format";
import { useAction } from "../../ui/hooks";
import { Alert } from "../../ui/placeholders";
import { usePropose } from "./plan/proposal";

/** Protects the tab's memory. The server's own limit is a setting, and much lower by default. */
const MAX_ZIP_BYTES = 128 * 1024 ** 2;

export function UploadButton({ busy }: { busy: boolean }) {
  const propose = usePropose();
  const input = useRef<HTMLInputElement>(null);
  const { run, error } = useAction();
  const upload = (picker: HTMLInputElement) => {
    const file = picker.files?.[0];
    // Without this, choosing the same file again would fire no event.
    picker.value = "";
    if (!file) return;
    void run(async () => {
      if (file.size > MAX_ZIP_BYTES) {
        throw new Error(`${file.name} is over ${formatBytes(MAX_ZIP_BYTES)}, too large to upload.`);
      }
      propose({
        title: `Upload ${file.name}`,
        reportTitle: "Installed",
        change: { op: "install", zip: await readBase64(file), name: file.name },
      });
    });
  };
  return (
    <>
      <button type="button" disabled={busy} onClick={() => input.current?.click()}>
        Upload zip
      </button>
      <input
        ref={input}
        hidden
        type="file"
        accept=".zip,application/zip"
        onChange={(event) => upload(event.currentTarget)}
      />
      {error && <Alert>{error}</Alert>}
    </>
  );
}

function readBase64(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
