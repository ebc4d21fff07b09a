//! Divides a resource among projects. Each may hold an eighth of what remains free, so shares shrink as the
//! pool fills, and there is always room for another project.

use std::collections::HashMap;

const SHARE_DIVISOR: usize = 8;

pub(super) struct FairPool {
    capacity: usize,
    /// What a project may hold however full the pool is.
    guaranteed: usize,
    taken: usize,
    by_project: HashMap<String, usize>,
}

impl FairPool {
    pub fn new(capacity: usize, guaranteed: usize) -> Self {
        Self { capacity, guaranteed, taken: 0, by_project: HashMap::new() }
    }

    /// Changes the size of one of the project's holdings, unless that would take it past its share.
    pub fn resize(&mut self, project: &str, from: usize, to: usize) -> bool {
        let project_rest = self.by_project.get(project).map_or(0, |held| held - from);
        let total_rest = self.taken - from;
        let share = self.guaranteed.max(self.capacity.saturating_sub(total_rest + to) / SHARE_DIVISOR);
        // Without this, a single allocation larger than a share could never succeed.
        let is_alone = project_rest < self.guaranteed && total_rest <= self.capacity / 2;
        if to > from && project_rest + to > share && !is_alone {
            return false;
        }
        self.taken = total_rest + to;
        match project_rest + to {
            0 => self.by_project.remove(project),
            held => self.by_project.insert(project.into(), held),
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(pool: &mut FairPool, project: &str) -> usize {
        std::iter::repeat_with(|| pool.resize(project, 0, 1)).take_while(|&is_taken| is_taken).count()
    }

    #[test]
    fn greedy_projects_leave_room_for_the_next() {
        let mut pool = FairPool::new(9_000, 4);
        let taken = Vec::from_iter((0..100).map(|project| take_all(&mut pool, &project.to_string())));
        assert_eq!([taken[0], taken[1], taken[99]], [1_000, 888, 4]);
        for (project, count) in taken.into_iter().enumerate() {
            (0..count).for_each(|_| assert!(pool.resize(&project.to_string(), 1, 0)));
        }
        assert_eq!((pool.taken, pool.by_project.len()), (0, 0));
    }

    #[test]
    fn one_holding_may_pass_the_share_while_half_of_the_pool_is_free() {
        let mut pool = FairPool::new(900, 4);
        let asked = [("a", 300), ("a", 1), ("b", 300), ("c", 300), ("c", 30)];
        assert_eq!(
            asked.map(|(project, size)| pool.resize(project, 0, size)),
            [true, false, true, false, true]
        );
    }
}
