import { useLayoutEffect, useRef } from "preact/hooks";
import type { InlineText } from "../../../protocol/plugins";
import { onSingleClick } from "../../../ui/clicks";
import { TextAreaField, TextField } from "../../../ui/fields";
import { Icon } from "../../../ui/Icon";

interface InlineTextListProps {
  kind: "Skill" | "Command";
  items: InlineText[];
  onChange(items: InlineText[]): void;
}

/** Edits a plugin's skills or its commands. */
export function InlineTextList({ kind, items, onChange }: InlineTextListProps) {
  const noun = kind.toLowerCase();
  const addButton = useRef<HTMLButtonElement>(null);
  const previousCount = useRef(items.length);
  useLayoutEffect(() => {
    const lastItem = addButton.current?.previousElementSibling;
    if (items.length > previousCount.current) lastItem?.querySelector("input")?.focus();
    previousCount.current = items.length;
  }, [items.length]);
  const remove = (index: number) => {
    addButton.current?.focus();
    onChange(items.filter((_, position) => position !== index));
  };
  return (
    <section class="stack inline-texts" aria-label={`${kind}s`}>
      <h3>{kind}s</h3>
      {items.map((item, index) => {
        const edit = (fields: Partial<InlineText>) =>
          onChange(items.map((other) => (other === item ? { ...item, ...fields } : other)));
        return (
          <fieldset key={index} class="stack">
            <legend>
              {kind} {index + 1}
            </legend>
            <div class="two-columns">
              <TextField
                label="Name"
                required
                value={item.name}
                onInput={(name) => edit({ name })}
              />
              <TextField
                label="Description"
                value={item.description}
                onInput={(description) => edit({ description })}
              />
            </div>
            <TextAreaField
              label="Text"
              rows={5}
              value={item.text}
              onInput={(text) => edit({ text })}
            />
            <button type="button" onClick={onSingleClick(() => remove(index))}>
              Remove {noun}
            </button>
          </fieldset>
        );
      })}
      <button
        ref={addButton}
        type="button"
        onClick={() => onChange([...items, { name: "", description: "", text: "" }])}
      >
        <Icon name="plus" />
        Add {noun}
      </button>
    </section>
  );
}
