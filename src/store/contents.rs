//! Saved file contents, each once, within caps on age and size.

use rusqlite::{OptionalExtension, params};

use super::{DAY, Store, StoreError, now};

const MAX_AGE: i64 = 30 * DAY;
const MAX_BYTES: i64 = 4 << 30;

impl Store {
    /// Contents that are there already count as newly used.
    pub fn save_contents(&self, batch: &[([u8; 20], Vec<u8>)]) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        self.write_lazily(|db| {
            let mut note = db.prepare_cached(
                "INSERT INTO contents (id, size, used_at) VALUES (?1, ?2, ?3)
                 ON CONFLICT (id) DO UPDATE SET used_at = ?3 RETURNING key",
            )?;
            let mut keep = db.prepare_cached("INSERT OR IGNORE INTO content_bytes VALUES (?1, ?2)")?;
            for (id, bytes) in batch {
                let key: i64 = note.query_row(params![id, bytes.len() as i64, now()], |row| row.get(0))?;
                keep.execute(params![key, bytes])?;
            }
            Ok(())
        })
    }

    pub fn contents(&self, id: &[u8; 20]) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT bytes FROM contents JOIN content_bytes USING (key) WHERE id = ?1";
        self.with(|db| db.prepare_cached(sql)?.query_row([id], |row| row.get(0)).optional())
    }

    /// Drops what is past the caps, the least recently used first. Unless `at_once`, it does so only once a day.
    pub fn prune(&self, at_once: bool) -> Result<(), StoreError> {
        let pruned_at: i64 =
            self.with(|db| db.prepare_cached("SELECT * FROM pruning")?.query_row([], |row| row.get(0)))?;
        if at_once || now() - pruned_at > DAY { self.prune_to(now() - MAX_AGE, MAX_BYTES) } else { Ok(()) }
    }

    fn prune_to(&self, oldest: i64, most_bytes: i64) -> Result<(), StoreError> {
        self.write_lazily(|db| {
            db.execute("UPDATE pruning SET pruned_at = ?1", [now()])?;
            db.execute("DELETE FROM contents WHERE used_at < ?1", [oldest])?;
            let crowded_out = db.execute(
                "DELETE FROM contents WHERE key IN (SELECT key FROM
                     (SELECT key, sum(size) OVER (ORDER BY used_at DESC, key DESC) AS total FROM contents) WHERE total > ?1)",
                [most_bytes],
            )?;
            if crowded_out > 0 {
                db.execute("UPDATE trees SET read_at = 0", [])?;
            }
            let unused = "DELETE FROM trees WHERE read_at < ?1 AND NOT EXISTS (SELECT 1 FROM baselines WHERE tree = key)";
            db.execute(unused, [now() - super::TREE_LIFE])?;
            db.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_are_kept_once_and_the_least_recently_used_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let kept = || [1, 2, 3].map(|id| store.contents(&[id; 20]).unwrap().is_some());
        store.save_contents(&[1, 2, 3].map(|id| ([id; 20], vec![id; 100]))).unwrap();
        store.with(|db| db.execute("UPDATE contents SET used_at = key", [])).unwrap();
        store.save_contents(&[([1; 20], vec![1; 100])]).unwrap();
        store.prune_to(0, 300).unwrap();
        assert_eq!(kept(), [true, true, true]);
        store.prune_to(0, 299).unwrap();
        assert_eq!(kept(), [true, false, true]);
        store.prune(true).unwrap();
        assert_eq!(kept(), [true, false, false]);
    }
}
