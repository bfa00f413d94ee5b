import { href } from "../../state/route";
import { formatCount } from "../../ui/format";

const MAX_SESSION_LINKS = 20;

/** `total` is the number of sessions, if `ids` has only some of them. */
export function SessionLinks(props: { ids: string[]; label: string; total?: number }) {
  const { ids, label, total = ids.length } = props;
  if (ids.length === 0) return null;
  const shown = ids.slice(0, MAX_SESSION_LINKS);
  return (
    <p class="row wrap">
      {label}
      {shown.map((id) => (
        <a key={id} href={href.session(id)}>
          {id}
        </a>
      ))}
      {total > shown.length && `and ${formatCount(total - shown.length)} more`}
    </p>
  );
}
