// A Shadowlog transform. Return a record, an array of records, or null to drop the input. Throw to reject it.
//
// record.key and record.value are null or bytes, which have text() and json(). Set them to a string, bytes or null.
// What is given with --env is in env, and console.log writes to the transform's log.
function transform(record) {
  if (record.value === null) return record; // a tombstone
  return { ...record, value: record.value.text().toUpperCase() };
}
