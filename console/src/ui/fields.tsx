// Labelled form controls.

interface FieldProps {
  label: string;
  value: string;
  onInput(value: string): void;
  required?: boolean;
  readOnly?: boolean;
  placeholder?: string;
}

export function TextField({ label, onInput, ...attributes }: FieldProps) {
  return (
    <label class="field">
      {label}
      <input {...attributes} onInput={(event) => onInput(event.currentTarget.value)} />
    </label>
  );
}

export function TextAreaField({ label, onInput, ...attributes }: FieldProps & { rows: number }) {
  return (
    <label class="field">
      {label}
      <textarea {...attributes} onInput={(event) => onInput(event.currentTarget.value)} />
    </label>
  );
}
