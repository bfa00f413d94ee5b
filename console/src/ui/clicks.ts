/**
 * Wraps a click handler so that it ignores the second click of a double click. The first click may
 * have put another control under the pointer, which the user has not seen yet.
 */
export function onSingleClick(handler: () => void) {
  return (event: MouseEvent) => {
    if (event.detail <= 1) handler();
  };
}
