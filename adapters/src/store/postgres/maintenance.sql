-- Bundles are stored before a catalog names them, so only their age shows that they are abandoned.
-- `shelved` is when a document was last written.
ALTER TABLE documents ADD shelved timestamptz NOT NULL DEFAULT now();

CREATE FUNCTION note_shelving() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.shelved := now();
    RETURN NEW;
END $$;

CREATE TRIGGER note_shelving BEFORE UPDATE OF body ON documents
FOR EACH ROW EXECUTE FUNCTION note_shelving();
