//! Threads, host memory, budgets, deadlines and state that survives `fork`.

mod allocation;
mod budget;
pub(crate) mod deadline;
mod decoder_budget;
pub(crate) mod fork;
#[cfg(target_env = "gnu")]
mod heap;
mod memory_pool;
mod output_memory;
mod thread_pool;
mod unnamed_file;

pub use allocation::check_allocation;
pub(crate) use allocation::{allocate_zeroed, out_of_memory_error};
pub(crate) use budget::{Budget, MemoryReservation};
pub(crate) use decoder_budget::{DecoderBudget, Reservation};
pub(crate) use fork::{ForkSafe, lock};
#[cfg(target_env = "gnu")]
pub(crate) use heap::trim_arenas;
pub(crate) use memory_pool::{HostBlock, HostPool, Lease, Pool};
pub(crate) use output_memory::OutputMemory;
pub(crate) use thread_pool::ThreadPool;
pub(crate) use unnamed_file::UnnamedFile;
