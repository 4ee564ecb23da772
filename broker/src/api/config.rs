use spillway_settings::Overrides;

#[derive(Clone, Debug)]
pub struct Config {
    pub global_max_size: u64,
    pub max_message_size: u64,
    pub min_disk_free: u64,
    pub journal_file_size: u64,
    /// 0 leaves compaction to the bound on replay time.
    pub compact_min_files: u64,
    pub compact_percentage: u64,
    pub address_settings: Vec<(String, Overrides)>,
}
